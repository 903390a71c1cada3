"""The secret key under which deleted people are remembered. It is never in an output folder."""

import hashlib
import hmac
import os
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from lacuna.common.errors import InputError
from lacuna.common.files import private_files, user_path, write_text

_DIGITS = 24


def key_file() -> Path:
    home = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return user_path(os.environ.get("LACUNA_KEY_FILE") or home / "lacuna-sweep" / "deletion.key")


@dataclass(frozen=True)
class DeletionKey:
    secret: bytes = field(repr=False)

    @classmethod
    def read(cls) -> "DeletionKey | None":
        try:
            secret = key_file().read_bytes().strip()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise InputError(f"{key_file()}: cannot be read: {error.strerror}") from None
        if len(secret) < 32:
            raise InputError(f"{key_file()}: is too short to be a key that `lacuna forget` made")
        return cls(secret)

    @classmethod
    def read_or_make(cls) -> "DeletionKey":
        if key := cls.read():
            return key
        try:
            with private_files(), FileLock(f"{key_file()}.lock"):
                if not key_file().exists():
                    write_text(key_file(), secrets.token_hex(32) + "\n")
        except OSError as error:
            advice = "set LACUNA_KEY_FILE to a lasting place"
            cause = f"cannot be written: {error.strerror}"
            raise InputError(f"{key_file()}: {cause}; {advice}") from None
        return cls.read_or_make()

    @property
    def id(self) -> str:
        """Tells this key from others, and gives nothing of it away."""
        return self.hash("the id of this key")

    def hash(self, text: str) -> str:
        """Return a text's HMAC, by which only a holder of the key can confirm a guess."""
        return hmac.digest(self.secret, text.encode(), hashlib.sha256).hex()[:_DIGITS]
