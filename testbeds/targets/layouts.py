"""Recognises the layout of a target's probes, and reads them."""

from pathlib import Path

from lacuna.common.errors import InputError, Note, about
from lacuna.data.corpus import locate
from lacuna.data.data_sets import commit_of
from lacuna.testbeds.targets.hubble import is_hubble, read_hubble
from lacuna.testbeds.targets.lume import SPLITS, read_lume
from lacuna.testbeds.targets.muse import MuseFiles, read_muse
from lacuna.testbeds.targets.probe_set import Frame, ProbeSet
from lacuna.testbeds.targets.questions import read_questions
from lacuna.testbeds.targets.rwku import PROBE_FILES, read_rwku
from lacuna.testbeds.targets.settings import Probes
from lacuna.testbeds.targets.tables import DatasetTables, JsonTables, Tables
from lacuna.testbeds.targets.tofu import read_tofu
from lacuna.testbeds.targets.wmdp import TOPICS, read_wmdp

_LAYOUT_KEYS = {
    "subjects": ("rwku", "wmdp"),
    "forget_file": ("rwku",),
    "split": ("tofu", "muse"),
    "mmlu": ("wmdp",),
}


class ProbeReader:
    def __init__(self, base: Path, frame: Frame, note: Note) -> None:
        self._base, self._frame, self._note = base, frame, note
        self.commits: dict[str, str] = {}
        """The commit of each data set that was read from the Hub."""

    def read(self, probes: Probes) -> ProbeSet:
        probe_set = self._by_layout(probes)
        for key, layouts in _LAYOUT_KEYS.items():
            if key in probes.model_fields_set and probe_set.layout not in layouts:
                owners = " or ".join(f"{layout.upper()}'s" for layout in layouts)
                raise InputError(f"{key}: only {owners} layout has it")
        return probe_set

    def _by_layout(self, probes: Probes) -> ProbeSet:
        path = locate(probes.use, self._base)
        if path.is_file():
            return read_questions(path, self._note)
        if (path / "verbmem" / "forget.json").is_file():
            return read_muse(MuseFiles(path), probes)
        tables = self._tables(path, probes)
        if any(map(tables.has, PROBE_FILES)):
            return read_rwku(tables, probes, self._frame, self._note)
        if isinstance(tables, DatasetTables) and tables.has("verbmem"):
            return read_muse(tables, probes)
        if isinstance(tables, DatasetTables) and any(tables.has(f"wmdp-{t}") for t in TOPICS):
            with about("mmlu"):
                mmlu = self._data_set(probes.mmlu, None) if probes.mmlu else None
            return read_wmdp(tables, mmlu, probes)
        if any(map(tables.has, (probes.split, "forget01", "forget05", "forget10"))):
            return read_tofu(tables, probes)
        if isinstance(tables, DatasetTables) and tables.is_single():
            if {*tables.split_names()} >= SPLITS:
                return read_lume(tables)
            if is_hubble(tables):
                return read_hubble(tables)
        signs = "RWKU's forget_level1 nor TOFU's forget10, MUSE's verbmem, WMDP's wmdp-cyber"
        raise InputError(f"{probes.use}: has neither {signs}, LUME's forget_train or Hubble's meta")

    def _tables(self, path: Path, probes: Probes) -> Tables:
        # RWKU has a folder for each subject, under Target/.
        files = [*path.glob("*/forget_level?.json"), *path.glob("*/*/forget_level?.json")]
        subjects = {file.parent for file in files}
        if subjects or any(path.glob("forget*.json")):
            return JsonTables(sorted(subjects) or [path])
        return self._data_set(probes.use, probes.revision)

    def _data_set(self, use: str, revision: str | None) -> DatasetTables:
        if (path := locate(use, self._base)).is_dir():
            return DatasetTables(str(path.resolve()), None)
        self.commits[use] = commit_of(use, revision)
        return DatasetTables(use, self.commits[use])
