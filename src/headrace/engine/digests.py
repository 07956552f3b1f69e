"""Keyed hashes, for what must be recognised later but not be kept."""

import hashlib
from typing import Any

from headrace.common.values import pack


def keyed_digest(key: bytes, value: Any) -> str:
    return hashlib.blake2b(pack(value), key=key, digest_size=16).hexdigest()
