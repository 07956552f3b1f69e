"""API keys and named secrets, encrypted at rest under a master key that lives outside the project."""

import base64
import hashlib
import hmac
import json
import logging
import os
import secrets
import tempfile
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from headrace.common.errors import HeadraceError, did_you_mean

if TYPE_CHECKING:
    from cryptography.fernet import Fernet
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

log = logging.getLogger("headrace")


@dataclass(frozen=True)
class Key:
    value: str
    address: str | None = None
    """For a provider's key, the only base URL that it may be sent to. A named secret has none."""


class KeyStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._sealed = _read_sealed(path) if path.exists() else {}
        self._opened: dict[str, Key] = {}

    def names(self) -> list[str]:
        return sorted(self._sealed)

    def get(self, name: str) -> Key | None:
        if name in self._sealed and name not in self._opened:
            self._opened[name] = self._open(name)
        return self._opened.get(name)

    def set(self, name: str, key: Key) -> None:
        self._save(self._sealed | {name: self.seal(json.dumps(asdict(key)).encode()).decode()})

    def remove(self, name: str) -> None:
        if name not in self._sealed:
            raise HeadraceError(
                "not_found", f'No key is stored as "{name}".{did_you_mean(name, self._sealed)}'
            )
        self._save({other: sealed for other, sealed in self._sealed.items() if other != name})

    def seal(self, data: bytes) -> bytes:
        return self._cipher.encrypt(data)

    def unseal(self, sealed: bytes) -> bytes | None:
        """Decrypt, or return None if the data was encrypted under another master key."""
        from cryptography.fernet import InvalidToken

        try:
            return self._cipher.decrypt(sealed)
        except InvalidToken:
            return None

    def _save(self, sealed: dict[str, str]) -> None:
        write_private(self._path, json.dumps({"format": 1, "keys": sealed}, indent=2))
        self._sealed = sealed
        self._opened.clear()

    def _open(self, name: str) -> Key:
        if opened := self.unseal(self._sealed[name].encode()):
            return Key(**json.loads(opened))
        raise HeadraceError(
            "wrong_master_key",
            f'The key "{name}" was stored under another master key. Set HEADRACE_MASTER_KEY to that '
            f"one, or store the key again with: headrace keys set {name}",
        )

    @cached_property
    def _cipher(self) -> "Fernet":
        from cryptography.fernet import Fernet

        return Fernet(base64.urlsafe_b64encode(self._master_key))

    @cached_property
    def token_cipher(self) -> "AESSIV":
        """The cipher for tokens that runs fetch. It is deterministic, so that equal tokens stay equal."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        try:
            return AESSIV(hmac.digest(self._master_key, b"tokens", "sha512"))
        except OSError as error:  # Any reply may set a cookie, and a read-only home folder must not fail it.
            log.warning("Fetched tokens will not survive a restart. Set HEADRACE_MASTER_KEY. %s", error)
            return AESSIV(secrets.token_bytes(64))

    @cached_property
    def _master_key(self) -> bytes:
        master = os.environ.get("HEADRACE_MASTER_KEY") or _master_key_from_file()
        # Stretched, because a master key from the environment may be a phrase that someone made up.
        return hashlib.scrypt(master.strip().encode(), salt=b"headrace", n=2**14, r=8, p=1, dklen=32)


def _read_sealed(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes())["keys"])
    except (ValueError, LookupError, TypeError):
        remedy = "Restore it from a backup, or delete it and store the keys again."
        raise HeadraceError("bad_settings", f"{path} is damaged. {remedy}") from None


def _master_key_from_file() -> str:
    from platformdirs import user_config_path

    return load_or_create_token(user_config_path("headrace") / "master.key")


def load_or_create_token(path: Path) -> str:
    """The random token in a private file, made on first use."""
    if not path.exists():
        # Without the lock, two processes could each make a key. One key would be overwritten, and all that it
        # encrypted would be lost.
        with FileLock(f"{path}.lock"):
            if not path.exists():
                write_private(path, secrets.token_urlsafe(32))
    return path.read_text()


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, readable by its owner alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
    Path(draft.name).replace(path)
