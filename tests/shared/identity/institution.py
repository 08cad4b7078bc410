"""A made-up institution's certificates: a root, an intermediate, and a server's."""

import ipaddress
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from sitecal_shared.identity.certificates import as_pem
from sitecal_shared.identity.institution import Institution


class Issuer:
    def __init__(self, folder, *, root_days=3000):
        self.folder = folder
        self.root = _issue("Root", None, root_days)
        self.intermediate = _issue("Issuing", self.root, 2000)

    def issue(self, host="127.0.0.1", *, days=365, age_days=1, encryption=None):
        key, certificate = _issue("Server", self.intermediate, days, host, age_days)
        stem = self.folder / uuid4().hex
        given = Institution(*(stem.with_suffix(suffix) for suffix in (".crt", ".key", ".chain")))
        given.certificate.write_text(as_pem([certificate]))
        given.key.write_bytes(
            key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption or NoEncryption())
        )
        given.chain.write_text(as_pem([self.intermediate[1], self.root[1]]))
        return given


def _issue(name, parent, days, host=None, age_days=1000):
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer, issuer = (parent[0], parent[1].subject) if parent else (key, subject)
    now, is_ca = datetime.now(UTC), host is None
    draft = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=age_days))
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(is_ca, None), True)
        .add_extension(x509.KeyUsage(True, *[False] * 4, is_ca, is_ca, False, False), True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(
            x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
        )
    )
    if host:
        name = (
            x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
        )
        draft = draft.add_extension(x509.SubjectAlternativeName([name]), False)
    return key, draft.sign(signer, hashes.SHA256())
