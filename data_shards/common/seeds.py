"""Derive seeds by hashing, since sums such as seed + epoch collide."""

import hashlib


def derive_seed(*names: str | int) -> int:
    """Return a 63-bit seed that depends on every name and number, and on their order."""
    digest = hashlib.blake2b(repr(names).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1
