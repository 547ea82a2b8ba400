"""Project keys: an agent shows one of ours, and the proxy decides its project and adds the provider's key.

`ring` knows the keys by their hashes, and `office` makes and revokes them, for `api` and the command line.
`proxy.gate` finds a key in a request. From there `sender` stands between the call and its upstream: it
asks `rights` what the key may do, swaps the keys, and hands the reply through `masking`.
"""
