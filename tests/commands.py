"""Running the `lacuna` command as a user would."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

LACUNA = str(Path(sys.executable).with_name("lacuna"))
ROOT = Path(__file__).parent.parent
PLUGINS = Path(__file__).with_name("plugins.py")


def lacuna(*arguments, cwd=None, expect=0, command=LACUNA):
    done = subprocess.run(
        [command, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == expect, done.stdout + done.stderr
    return done


class Watched:
    """A command whose processes, and their sockets, are noted while it runs."""

    def __init__(self, command, cwd, **environment):
        self.log = cwd / "output.txt"
        self.processes, self.addresses = set(), set()
        with self.log.open("w") as log:
            self.process = psutil.Popen(
                command,
                cwd=cwd,
                env=os.environ | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def wait(self, until=lambda: False):
        """Wait until the command ends or `until()` holds."""
        deadline = time.monotonic() + 600
        while self.process.poll() is None and not until():
            if time.monotonic() > deadline:
                self.process.terminate()
                raise TimeoutError(self.log.read_text())
            with suppress(psutil.Error):
                self.processes.update([self.process, *self.process.children(recursive=True)])
            for process in self.processes:
                with suppress(psutil.Error):
                    for each in process.net_connections():
                        self.addresses.update(end.ip for end in (each.laddr, each.raddr) if end)
            time.sleep(1)
        return self

    def survivors(self):
        _, alive = psutil.wait_procs(self.processes, timeout=20)
        return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
