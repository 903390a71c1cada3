"""Time a command beside an earlier checkout's, from a cold start and on an idle machine.

python benchmarks/against_release.py CHECKOUT demo
python benchmarks/against_release.py CHECKOUT audit --testbed isolated --model ABSOLUTE_PATH
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(checkout: Path, arguments: list[str]) -> float:
    words = [sys.executable, "-c", "from orchestrator.cli import main; main()", *arguments]
    environment, started = os.environ | {"PYTHONPATH": str(checkout)}, time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(words, cwd=folder, env=environment, check=True, capture_output=True)
        return time.monotonic() - started


if __name__ == "__main__":
    checkouts = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
    before, now = (seconds(checkout, sys.argv[2:]) for checkout in checkouts)
    print(f"{now:.0f} s against {before:.0f} s, which is {now / before:.2f} times as long")
