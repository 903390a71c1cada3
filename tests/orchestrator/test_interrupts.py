import subprocess
import sys

import pytest

PROGRAM = """
import signal, sys, time
from orchestrator.interrupts import signals_as_interrupts

class Garbage:
    def __del__(self):
        signal.raise_signal(getattr(signal, sys.argv[1]))

signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    with signals_as_interrupts():
        Garbage()
        time.sleep(30)
except KeyboardInterrupt:
    print("interrupted")
"""


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_that_arrives_in_a_finaliser_is_not_lost(name):
    assert subprocess.check_output([sys.executable, "-c", PROGRAM, name]) == b"interrupted\n"
