"""Sweeps of a method that meets trouble on request."""

import json
import shutil
from collections import Counter

import pandas as pd

from orchestrator import load_results
from tests.support.commands import LACUNA, PLUGINS
from tests.support.plans import sweep_without_ray


class Sweep:
    """One trial for each number of steps. Its command writes into `folder / out`."""

    def __init__(self, folder, steps, testbed="tiny", **keys):
        self.folder, self.troubles = folder, folder / "troubles"
        self.troubles.mkdir()
        shutil.copy(PLUGINS, folder / "methods.py")
        params = {"steps": {"grid": steps}, "batch_size": 8, "troubles": str(self.troubles)}
        sweep = {
            "testbeds": [testbed],
            "methods": [{"use": "./methods.py:Unlucky", "params": params}],
            "scorers": [{"use": "precision", "params": {"scores": "raw"}}],
            "objectives": ["precision", "localizer_auc"],
            "require": {},
            "report_every": 2,
        }
        (folder / "sweep.yaml").write_text(json.dumps(sweep | keys))

    def command(self, out="out"):
        return [LACUNA, "sweep", "sweep.yaml", "--out", str(out)]

    def run_undisturbed(self, out="calm"):
        sweep_without_ray(self.folder / "sweep.yaml", self.folder / out)

    def plant(self, *troubles):
        (self.troubles / "calls").write_text("")
        for each in troubles:
            (self.troubles / each).touch()

    def calls(self):
        """By trial, since troubles were last planted."""
        return Counter(map(int, (self.troubles / "calls").read_text().split()))

    def hangs(self):
        return (self.troubles / "hanging").exists()

    def setbacks(self, out="out"):
        records = [json.loads(f.read_text()) for f in (self.folder / out).glob("trials/*.json")]
        return {json.loads(each["entry"]["params"])["steps"]: each["setbacks"] for each in records}

    def assert_same(self, one, other, **tolerance):
        for name in ("results", "steps"):
            tables = [
                pd.read_parquet(self.folder / each / f"{name}.parquet") for each in (one, other)
            ]
            pd.testing.assert_frame_equal(
                *(table.drop(columns="seconds") for table in tables),
                **tolerance or {"check_exact": True},
            )
        assert set(load_results(self.folder / one)["status"]) == {"done"}
