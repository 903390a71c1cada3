"""Short seeded trials of every method and localizer, whose losses tell when a version must rise.

After raising a version, `python -m tests.support.pinned NAME` records that case's new losses.
"""

import json
import sys
from pathlib import Path

from lacuna.methods import LOCALIZERS, METHODS
from tests.support.commands import PLUGINS
from tests.support.plans import plan_of, reports_of

FILE = Path(__file__).parents[1] / "released" / "losses.json"
_SHORT = {"steps": 4, "batch_size": 4}
_OWN = {
    "alphaedit": {"steps": 2, "texts": 16, "batch_size": 36},
    "alt_po": _SHORT | {"answers": 1},
    "oracle_revert": {},
    "repselect": {"batch_size": 36},
    "retrain": {"epochs": 0.005, "batch_size": 4},
    "undo": _SHORT | {"distil_steps": 2},
    "unlink": _SHORT | {"names": 100},
}
CASES = {name: {"use": name, "params": _OWN.get(name, _SHORT)} for name in METHODS} | {
    f"simnpo+{name}": {"use": "simnpo", "params": _SHORT | {"lr": 5e-4}, "localizer": name}
    for name in LOCALIZERS
}
_GATES = {"localizer": {"use": "gates", "params": _SHORT}}
CASES |= {name: CASES[name] | _GATES for name in ("prune", "simnpo+gates")}


def plan_for(use, **keys):
    return plan_of({"testbeds": ["tiny"], "methods": [use], **keys})


def losses(case):
    """The case's name with any raised versions, its last training loss and the losses it leaves."""
    plan = plan_for(CASES[case], scorers=[f"{PLUGINS}:Losses"], dtype="float32")
    (spec,) = plan.specs.values()
    return f"{case} {spec.code}".strip(), reports_of(plan)[-1].metrics


if __name__ == "__main__":
    FILE.write_text(
        json.dumps(json.loads(FILE.read_text()) | dict(map(losses, sys.argv[1:])), indent=2) + "\n"
    )
