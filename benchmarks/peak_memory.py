"""Runs a command, and measures its time and its peak of private memory."""

import subprocess
import time
from contextlib import suppress
from os import environ
from pathlib import Path

import psutil


def timed(command: list[str], folder: Path) -> str:
    """Leave out the pages of mapped files, which Linux may drop. The cache is in `folder`."""
    start, peak, cache = time.monotonic(), 0, {"LACUNA_CACHE": str(folder / "cache")}
    child = psutil.Popen(command, env=environ | cache, stdout=subprocess.DEVNULL)
    busy = 0.0
    while child.poll() is None:
        with suppress(psutil.Error):
            busy = sum(child.cpu_times()[:2])
            memory = child.memory_info()
            peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    seconds = f"{time.monotonic() - start:.0f} s ({busy:.0f} s of CPU)"
    return f"exit {child.returncode}, {seconds}, {peak / 1e9:.2f} GB"
