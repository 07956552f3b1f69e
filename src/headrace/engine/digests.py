"""Keyed hashes, for values that must be recognised later but must not be stored."""

import hashlib
from typing import Any

from headrace.common.values import pack


def keyed_digest(key: bytes, value: Any) -> str:
    return hashlib.blake2b(pack(value), key=key, digest_size=16).hexdigest()
