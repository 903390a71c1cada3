"""Time `lacuna demo` from a cold start: `python benchmarks/demo.py [RUNS]`."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import load_results


def main(runs: int) -> None:
    command = Path(sys.executable).with_name("lacuna")
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            started = time.monotonic()
            subprocess.run([command, "demo", "--out", folder], check=True, capture_output=True)
            seconds = time.monotonic() - started
            results = load_results(folder)
        print(
            f"{len(results)} trials in {seconds:.0f} s on {os.cpu_count()} cores; "
            f"the trials' own times add up to {results['seconds'].sum():.0f} s"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1)
