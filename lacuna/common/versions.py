"""The installed versions of the software that can affect a result."""

import platform
from importlib.metadata import version

_PACKAGES = ("lacuna-sweep", "torch", "transformers", "deepspeed", "ray", "optuna", "numpy")


def installed_versions() -> dict[str, str]:
    python = ".".join(platform.python_version_tuple()[:2])
    return {"python": python, **{name: version(name) for name in _PACKAGES}}
