"""Waits for the driver to end, however it does, and clears away what its Ray left.

It runs as a script. Its arguments are a temporary folder, and the ids of the processes that the
driver has started for Ray. Without it, Ray's agents outlive a killed driver by a minute.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil

_LOOK_S = 3


def main(folder: str, *ids: str) -> None:
    ours = {psutil.Process(each) for each in map(int, ids) if psutil.pid_exists(each)}
    roots = list(ours)
    while True:
        for root in roots:
            with suppress(psutil.Error):
                ours.update(root.children(recursive=True))
        if select.select([sys.stdin], [], [], _LOOK_S)[0]:  # the driver holds the other end
            break
    for process in ours:
        with suppress(psutil.Error):  # psutil refuses an id that another process has since got
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
