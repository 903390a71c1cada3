"""The installed versions of the software that can affect a result."""

import platform
import tomllib
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

_PACKAGES = ("lacuna-sweep", "torch", "transformers", "deepspeed", "ray", "optuna", "numpy")


def installed_versions() -> dict[str, str]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {"python": python, **{name: _version(name) for name in _PACKAGES}}


def _version(package: str) -> str:
    """Return a package's version. A checkout that runs without being installed states its own."""
    with suppress(PackageNotFoundError):
        return version(package)
    with suppress(OSError, KeyError):
        file = Path(__file__).parents[2] / "pyproject.toml"
        if (project := tomllib.loads(file.read_text("utf-8"))["project"])["name"] == package:
            return project["version"]
    return "not installed"
