"""Sets up a command's own process as a sweep's worker is set up."""

from importlib import import_module

import torch

from lacuna.common import heartbeat
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks

LARGE_MODEL = 20_000_000
"""A model with fewer weights fits any machine's main memory, and gains little from threads."""


def import_training() -> None:
    """Import the large libraries now, so that `setup_process` hides them from the collector."""
    for module in ("transformers.modeling_utils", "lacuna.training.engine"):
        import_module(module)
        heartbeat.beat()


def setup_for_audit(testbed: Testbed) -> None:
    """Give a small model one thread, since more only wait for each other on a busy machine."""
    threads = torch.get_num_threads()
    import_training()
    ranks.setup_process()
    if testbed.manifest.n_params >= LARGE_MODEL:
        torch.set_num_threads(threads)
