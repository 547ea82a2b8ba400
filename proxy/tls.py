"""TLS for both ports, and how a command on the same machine trusts them."""

import re
import ssl
from pathlib import Path

_FIRST_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def load(cert: Path, key: Path | None) -> tuple[ssl.SSLContext, str]:
    """Also gives the certificate without its chain. With no `key`, that is in `cert`. Raises `OSError`."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(cert, key, password="")  # or else OpenSSL would prompt for one
    found = _FIRST_CERTIFICATE.search(cert.read_bytes())
    return context, found[0].decode() if found else ""


def trusting(certificate: str) -> ssl.SSLContext:
    """Trusts this one certificate, under any name: it is made out to a public name, and we call loopback."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate:
        context.load_verify_locations(cadata=certificate)
    return context
