"""Builds, imports and verifies testbeds, and holds the ones that ship with the package."""

from pathlib import Path
from typing import TYPE_CHECKING

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.common.files import user_path

if TYPE_CHECKING:
    from lacuna.data.testbed import Testbed

_HERE = Path(__file__).parent


def embedded() -> dict[str, Path]:
    """Return the shipped testbeds by name."""
    return {folder.name: folder for folder in sorted((_HERE / "embedded").glob("[!._]*/"))}


def open_testbed(use: str, base: Path, note: Note = lambda _: None) -> "Testbed":
    """Open a shipped testbed by its name, or a folder or a target from `base`."""
    # These load PyTorch, which a recipe can be checked without.
    from lacuna.data.testbed import Testbed
    from lacuna.testbeds.targets.importing import open_target
    from lacuna.testbeds.targets.settings import find_target

    shipped = embedded()
    if use in shipped:
        return Testbed(shipped[use])
    path, (target, folder) = user_path(use, base), find_target(use, base)
    if target:
        with about("the target" if use.startswith("{") else path):
            return open_target(target, folder, note)
    if not path.is_dir():
        raise InputError(f"{unknown('testbed', use, shipped)}, or a folder ({path} is none)")
    return Testbed(path)


def find_recipe(use: str) -> Path:
    """Return a recipe file by its path or, failing that, a shipped one by its name."""
    shipped = {path.stem: path for path in (_HERE / "recipes").glob("*.yaml")}
    return Path(use) if Path(use).is_file() else shipped.get(use, Path(use))
