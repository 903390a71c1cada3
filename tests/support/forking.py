"""Forks commands and ranks from one process that has already imported PyTorch and DeepSpeed.

Those imports take most of the time of a short command. Ray is not among them, because it reads
its environment when it is imported.
"""

import multiprocessing
import os
import signal
import sys

import torch

from lacuna.distributed import launch
from orchestrator.cli import main

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "lacuna.training.engine",
        "orchestrator.running",
        "rouge_score.rouge_scorer",
        "transformers.models.olmo2.modeling_olmo2",
    ]
)
if not torch.cuda.is_available():
    launch._START_METHOD = "forkserver"


def fork_command(arguments, cwd, environment, stdout, stderr):
    """Start `lacuna` with `arguments` in a new process that writes to the two files."""
    words = [str(argument) for argument in arguments]
    process = _CONTEXT.Process(target=_run, args=(words, cwd, environment, stdout, stderr))
    process.start()
    return process


def _run(arguments, cwd, environment, stdout, stderr):
    if cwd:
        os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    if "OMP_NUM_THREADS" in environment:  # PyTorch has read it before the fork
        torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    for descriptor, file in enumerate([stdout, stderr], start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), descriptor)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["lacuna", *arguments]
    main()
