"""Single trials and audits on a machine that lacks what only sweeps and deletions need."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest

from tests.support.commands import ROOT
from tests.support.probe_sets import write_tofu

ABSENT = "lacuna-sweep ray optuna plotly boto3 botocore"
ABSENT += " ftfy jellyfish nicknames phonenumberslite rapidfuzz"
SCRIPT = """
import json, shlex, sys
from contextlib import redirect_stdout
from io import StringIO
from orchestrator.cli import main

ends = []
for command in sys.argv[1:]:
    sys.argv = ["lacuna", *shlex.split(command)]
    try:
        with redirect_stdout(StringIO()) as shown:
            main()
    except SystemExit as end:
        ends.append([end.code, shown.getvalue()])

import lacuna, tests.conftest, tests.test_gpu
result = lacuna.audit("model", testbed="tiny", scorers=["utility"])
print(json.dumps([result.record["versions"], *ends]))
"""


def packages_without(absent, folder):
    """Fill a folder with links to all that is installed, but for the files of some packages."""
    hidden = {file.parts[0] for name in absent for file in distribution(name).files}
    folder.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name not in hidden:
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.mark.slow
def test_run_audit_and_the_gpu_tests_work_without_them(tiny, tmp_path):
    site = packages_without(ABSENT.split(), tmp_path / "site")
    (tmp_path / "model").symlink_to(tiny.path / "model")
    write_tofu(tmp_path / "tofu")
    (tmp_path / "target.yaml").write_text("{use: model, probes: tofu}")
    (tmp_path / "sweep.yaml").write_text("{testbeds: tiny, methods: npo}")
    tofu = "--testbed target.yaml --scorers tofu --set tofu.reply=2"
    commands = [
        f"run {tofu} --method grad_ascent --set steps=1 --micro-batch 2 --out run",
        f"audit {tofu} --model model --out audit",
        "sweep sweep.yaml",
        "filter --corpus c.txt --records r.csv --forget f.txt --out kept",
    ]
    done = subprocess.run(
        [sys.executable, "-S", "-c", SCRIPT, *commands],  # -S leaves out the real site-packages
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": f"{ROOT}:{site}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    versions, run, audit, sweep, filtering = json.loads(done.stdout.splitlines()[-1])

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert (versions["lacuna-sweep"], versions["ray"]) == (project["version"], "not installed")
    assert (run[0], audit[0]) == (0, 0), done.stderr
    assert "tofu_model_utility" in run[1] and "tofu_model_utility" in audit[1]
    assert (tmp_path / "audit/report.html").exists()
    assert sweep[0] == "error: this command needs the package ray, which is not installed"
    assert filtering[0] == "error: this command needs the package ftfy, which is not installed"
    assert not (tmp_path / "runs").exists()
