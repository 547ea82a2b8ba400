"""`loop-guard.toml`, the one home of policy: what it can say, and how it is read and edited."""
