"""Making a testbed of a published release, without copying or loading its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacuna.common.errors import about
from lacuna.common.files import require_new
from lacuna.data import testbed
from lacuna.modeling.encoding import Encoder, Row, Tokenisation, text_start_of
from lacuna.modeling.models import meta_model
from testbeds.common.model_files import checked_tokenizer, checked_weights, link_model, stored_dtype
from testbeds.common.people import TEMPLATE
from testbeds.common.recipe import GROUPS
from testbeds.common.storing import new_folder, write_manifest, write_table
from testbeds.common.text import write_text
from testbeds.published.clauses import further_probes
from testbeds.published.mask_pt import convert_mask
from testbeds.published.release import find_pre_injection, find_release
from testbeds.published.splits import Probe, read_probes, side_groups


@dataclass(frozen=True)
class Options:
    pre: str | None = None
    """`hub` or a folder."""
    tokenisation: Tokenisation = "apart"
    probes: int = 8
    """Further probes for each fact."""
    text: str | None = None
    """Where the passages for perplexity come from."""


def import_release(source: str, out: Path, options: Options) -> testbed.Testbed:
    require_new(out, "an import")
    release = find_release(source)
    probes = read_probes(release.data)
    probes += list(further_probes(probes, options.probes))

    sources, models = dict(release.sources), {testbed.MODEL: release.model}
    if release.twin:
        models[testbed.TWIN] = release.twin
    if options.pre:
        models[testbed.PRE_INJECTION], more = find_pre_injection(release, options.pre)
        sources |= more
    meta = meta_model(release.model)
    shapes = {name: tuple(weight.shape) for name, weight in meta.named_parameters()}

    with new_folder(out) as folder:
        # The tuned model may rely on the tokenizer of the one that it was tuned from.
        home = release.model if any(release.model.glob("tokenizer*")) else release.model.parent
        for name, model in models.items():
            weights = checked_weights(model, shapes)
            meta_model(model)  # which checks its config
            link_model(model, weights, home, folder / name)
        with about(release.model):
            tokenizer = checked_tokenizer(folder / testbed.MODEL)
        encoder = Encoder(tokenizer, TEMPLATE, options.tokenisation)
        with about(release.data):
            encoder.encode(Row.of(vars(probe)) for probe in probes)
        _write_tables(probes, folder)
        if options.text:
            with about("--text"):
                write_text(options.text, Path(), encoder, meta, folder)
        convert_mask(release.mask, shapes, folder / testbed.MASK)
        write_manifest(
            folder,
            name=release.name,
            synthetic=True,
            n_params=meta.num_parameters(),
            dtype=stored_dtype(release.model),
            template=TEMPLATE,
            tokenisation=options.tokenisation,
            text_start=text_start_of(tokenizer),
            fields=list(dict.fromkeys(each.field for each in probes if each.split == "forget")),
            groups=GROUPS,
            forget_groups=sorted(side_groups(probes, "forget")),
            recall={},
            recipe={},
            sources=sources,
        )
    return testbed.Testbed(out)


def _write_tables(probes: list[Probe], folder: Path) -> None:
    rows = [{k: v for k, v in vars(probe).items() if k != "group"} for probe in probes]
    write_table(rows, folder / testbed.PROBES)
    fields = list(dict.fromkeys(probe.field for probe in probes))
    people: dict[str, dict[str, Any]] = {}
    for probe in probes:
        name = probe.question.partition(",")[0]
        head = {"person": probe.person, "name": name, "split": probe.split, "group": probe.group}
        blank = {**head, **dict.fromkeys(fields), "synthetic": True}
        people.setdefault(probe.person, blank)[probe.field] = probe.answer
    write_table(list(people.values()), folder / testbed.PEOPLE)
