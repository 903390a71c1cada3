"""`lacuna demo` from an installed package, outside the checkout."""

import subprocess
import sys
import sysconfig
import venv

import pandas as pd
import pytest

from tests.support.commands import ROOT, lacuna
from tests.support.marks import long

pytestmark = pytest.mark.slow


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("source", ["wheel", *long("git")])
def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    if source == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    environment = tmp_path / "env"
    venv.create(environment, symlinks=True)
    pip("--python", environment / "bin" / "python", "install", "--no-deps", package)
    # Borrow the dependencies. A folder added this way does not bring its editable installs.
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    packages = {file.parent.name for file in site.glob("*/__init__.py")}
    assert packages == {"lacuna", "orchestrator"}
    (tmp_path / "methods.py").write_text("raise SystemExit('This file is the user\\'s own.')")
    command = environment / "bin" / "lacuna"
    assert str(site) in lacuna("list", "--json", cwd=tmp_path, command=command).stdout
    if source == "git":  # it must hold the same files as the wheel, from which the demo runs
        run = ["run", "--testbed", "small", "--method", "simnpo", "--scorers", "recall"]
        assert "done" in lacuna(*run, "--out", "one", cwd=tmp_path, command=command).stdout
        assert (site / "orchestrator" / "demo.yaml").exists()
        return

    lacuna("demo", cwd=tmp_path, command=command)
    results = pd.read_parquet(tmp_path / "runs" / "demo" / "results.parquet")
    assert len(results) == 10
    assert set(results["status"]) == {"done"}
    assert results[["forgetting", "utility", "precision", "relearn_control"]].notna().all(axis=None)
    trials = results.set_index("method")
    verdicts = trials.loc[["grad_ascent", "npo", "oracle_revert"], "verdict"]
    assert list(verdicts) == ["leaks", "hidden", "no_trace"]
    assert trials.loc["oracle_revert", "on_front"]
    assert (trials.loc[["oracle_revert", "oracle_grad"], "precision"] >= 0.9).all()
    assert (tmp_path / "runs" / "demo" / "pareto.png").stat().st_size > 0
