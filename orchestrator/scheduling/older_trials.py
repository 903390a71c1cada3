"""Recognises the trials and scorers of run folders of formats 1 to 3, which hashed them otherwise.

This is the part of the migration that needs the plugins' classes. storage/migrations.py has the
rest, and loads without PyTorch.
"""

import inspect
import sys
from collections.abc import Iterable

from lacuna.api.method import Localizer, Method
from lacuna.common.files import hash_json
from lacuna.plugins.plugin import Plugin
from orchestrator.config.spec import TrialSpec
from orchestrator.results.records import FORMAT_VERSION, TrialResult, spec_key
from orchestrator.storage.migrations import OMITTED


def key_in_format_3(spec: TrialSpec) -> str:
    """Return the key of a spec when a plugin was identified by the whole text of its file."""
    identity = dict(spec.identity)
    for kind, plugin in (("method", spec.method), ("localizer", spec.localizer)):
        if plugin and plugin.source:
            options = [c for c in identity[kind]["code"] if c.startswith("open_unlearning ")]
            identity[kind] = identity[kind] | {"code": [*_hashed_texts(plugin.cls), *options]}
    return spec_key(identity)


def _hashed_texts(cls: type) -> Iterable[str]:
    for base in (base for base in cls.__mro__ if issubclass(base, Method | Localizer)):
        module = sys.modules[base.__module__]
        if not base.__module__.startswith("lacuna."):
            yield hash_json(vars(module).get("__lacuna_source__") or inspect.getsource(module))
        elif (version := vars(base).get("version", 1)) > 1:
            yield f"{base.__name__} {version}"


def migrate_signatures(record: TrialResult, scorers: Iterable[Plugin]) -> None:
    """Give a record the present signature of each of these scorers that it has run.

    Older formats hashed unused parameters and a plugin's whole text, and left out some defaults. A
    hash cannot be undone, so each scorer is hashed in the old way and compared.
    """
    if record.format_version == FORMAT_VERSION:
        return
    for scorer in scorers:
        omitted = OMITTED.get(scorer.name, {}) if record.format_version < 3 else {}
        params = {k: v for k, v in scorer.params.items() if (k, v) not in omitted.items()}
        then = hash_json([scorer.cls.version, params | scorer.inputs, scorer.text])[:16]
        if record.scorers.get(scorer.name) == then:
            record.scorers[scorer.name] = scorer.without_unused().signature()
