"""Pairwise masks that cancel in the sum over a cohort, and in no smaller sum."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from sitecal_shared.protocol.faults import Fault, Refusal
from sitecal_shared.protocol.fixed_point import Words
from sitecal_shared.protocol.membership import SignedMember

BLOCK_WORDS = 2**15  # a block of stream is added while it is still in the cache


class Masker:
    """One site's masks for one job. The key lives in memory only, so a restart needs new keys."""

    def __init__(self, site: str) -> None:
        self._site = site
        self._key = X25519PrivateKey.generate()
        self._peers: dict[str, str] = {}
        self._secrets: dict[str, bytes] = {}
        self._transcript = b""
        self._last_counter = -1

    @property
    def public_key(self) -> str:
        return self._key.public_key().public_bytes_raw().hex()

    def meet(self, members: Sequence[SignedMember]) -> None:
        """The caller has verified every signature."""
        self._peers = {signed.member.site: signed.member.masking_key for signed in members}
        signatures = sorted(signed.signature for signed in members)
        self._transcript = hashlib.sha256("".join(signatures).encode()).digest()

    def mask(self, words: Words, *, cohort: Sequence[str], counter: int, request: str) -> Words:
        """`request` is the request's digest: sites that were asked differently do not cancel."""
        if counter <= self._last_counter:
            raise Refusal(Fault.ORDER, f"Mask {counter} was asked for a second time.")
        self._last_counter = counter
        masked = words.copy()
        zeros = memoryview(bytes(8 * BLOCK_WORDS))
        for peer in cohort:
            if peer == self._site:
                continue
            # Each key makes one stream only, so a fixed nonce is safe.
            algorithm = algorithms.ChaCha20(self._pair_key(peer, counter, request), bytes(16))
            stream = Cipher(algorithm, mode=None).encryptor()
            combine = np.add if self._site < peer else np.subtract
            for start in range(0, len(masked), BLOCK_WORDS):
                block = masked[start : start + BLOCK_WORDS]
                combine(block, np.frombuffer(stream.update(zeros[: block.nbytes]), "<u8"), block)
        return masked

    def _pair_key(self, peer: str, counter: int, request: str) -> bytes:
        if peer not in self._secrets:
            public = X25519PublicKey.from_public_bytes(bytes.fromhex(self._peers[peer]))
            self._secrets[peer] = self._key.exchange(public)
        context = json.dumps(["sitecal mask", sorted([self._site, peer]), counter, request])
        derivation = HKDF(SHA256(), length=32, salt=self._transcript, info=context.encode())
        return derivation.derive(self._secrets[peer])
