"""Builds, imports and verifies testbeds, and holds the ones that ship with the package."""

from pathlib import Path

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.common.yaml_files import read_yaml
from lacuna.data.testbed import MANIFEST, Testbed
from testbeds.targets.importing import open_target
from testbeds.targets.settings import Target

_HERE = Path(__file__).parent


def embedded() -> dict[str, Path]:
    """Return the shipped testbeds by name."""
    manifests = sorted((_HERE / "embedded").glob(f"*/{MANIFEST}"))
    return {manifest.parent.name: manifest.parent for manifest in manifests}


def open_testbed(use: str, base: Path, note: Note = lambda _: None) -> Testbed:
    """Open a shipped testbed by its name, or a folder or a target's file from `base`."""
    shipped = embedded()
    if use in shipped:
        return Testbed(shipped[use])
    path = base / Path(use).expanduser()
    if path.is_file() and path.suffix in (".yaml", ".yml"):
        target = Target.parse(read_yaml(path), str(path))
        with about(path):
            return open_target(target, path.parent, note)
    if not path.is_dir():
        raise InputError(f"{unknown('testbed', use, shipped)}, or a folder ({path} is none)")
    return Testbed(path)


def find_recipe(use: str) -> Path:
    """Return a recipe file by its path or, failing that, a shipped one by its name."""
    shipped = {path.stem: path for path in (_HERE / "recipes").glob("*.yaml")}
    return Path(use) if Path(use).is_file() else shipped.get(use, Path(use))
