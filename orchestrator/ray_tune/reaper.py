"""Waits for the driver to end in any way, then removes its Ray processes and temporary folder.

This runs as a script. Its arguments are the folder, and the ids of the processes that the driver
started for Ray. Without it, Ray's agents outlive a killed driver by a minute.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil

_POLL_S = 3


def main(folder: str, *ids: str) -> None:
    ours = {psutil.Process(pid) for pid in map(int, ids) if psutil.pid_exists(pid)}
    roots = list(ours)
    while True:
        for root in roots:
            with suppress(psutil.Error):
                ours.update(root.children(recursive=True))
        if select.select([sys.stdin], [], [], _POLL_S)[0]:  # the pipe closes when the driver ends
            break
    for process in ours:
        with suppress(psutil.Error):  # psutil refuses to kill a process that has reused the id
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
