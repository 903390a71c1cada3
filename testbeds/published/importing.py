"""Stores a published release as a testbed, without loading its weights."""

from pathlib import Path

from lacuna.common.errors import about
from lacuna.common.files import private_files, require_new
from lacuna.data import testbed
from lacuna.data.probes import Person
from lacuna.modeling.encoding import Encoder, Tokenisation, text_start_of
from lacuna.modeling.models import meta_model
from lacuna.testbeds.common.model_files import (
    checked_tokenizer,
    checked_weights,
    link_model,
    stored_dtype,
)
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.common.recipe import GROUPS
from lacuna.testbeds.common.storing import new_folder, write_manifest, write_people, write_probes
from lacuna.testbeds.common.text import write_text
from lacuna.testbeds.published.clauses import further_probes
from lacuna.testbeds.published.mask_pt import convert_mask
from lacuna.testbeds.published.release import SIZES, find_pre_injection, find_release
from lacuna.testbeds.published.splits import GroupedProbe, read_probes, side_groups


def import_release(
    source: str,
    out: Path,
    pre: str | None = None,
    tokenisation: Tokenisation = "apart",
    further: int = 8,
    text: str | None = None,
    synthetic: bool = False,
) -> testbed.Testbed:
    """Store a release in `out`. The other arguments are the flags of `lacuna testbed import`."""
    require_new(out, "an import")
    release = find_release(source)
    synthetic |= source in SIZES  # anybody's data may have the release's layout
    probes = read_probes(release.data)
    probes += list(further_probes(probes, further))

    sources, models = dict(release.sources), {testbed.MODEL: release.model}
    if release.twin:
        models[testbed.TWIN] = release.twin
    if pre:
        models[testbed.PRE_INJECTION], more = find_pre_injection(release, pre)
        sources |= more
    meta = meta_model(release.model)
    shapes = {name: tuple(weight.shape) for name, weight in meta.named_parameters()}

    with private_files(not synthetic), new_folder(out) as folder:
        # The tuned model may rely on the tokenizer of the one that it was tuned from.
        home = release.model if any(release.model.glob("tokenizer*")) else release.model.parent
        weights = {name: checked_weights(model, shapes) for name, model in models.items()}
        for name, model in models.items():
            if model != release.model:
                meta_model(model)  # checks its config
            link_model(model, weights[name], home, folder / name, lasting=True)
        with about(release.model):
            tokenizer = checked_tokenizer(folder / testbed.MODEL)
        encoder = Encoder(tokenizer, TEMPLATE, tokenisation)
        with about(release.data):
            encoder.encode(probe.row for probe in probes)
        write_probes(probes, folder)
        write_people(_people(probes), (p.field for p in probes), folder, synthetic=synthetic)
        if text:
            with about("--text"):
                write_text(text, Path(), encoder, meta, folder)
        convert_mask(release.mask, shapes, folder / testbed.MASK)
        write_manifest(
            folder,
            name=release.name,
            synthetic=synthetic,
            n_params=meta.num_parameters(),
            dtype=stored_dtype(weights[testbed.MODEL]),
            template=TEMPLATE,
            tokenisation=tokenisation,
            text_start=text_start_of(tokenizer),
            fields=list(dict.fromkeys(probe.field for probe in probes if probe.split == "forget")),
            groups=GROUPS,
            forget_groups=sorted(side_groups(probes, "forget")),
            sources=sources,
        )
    return testbed.Testbed(out)


def _people(probes: list[GroupedProbe]) -> list[Person]:
    people: dict[str, Person] = {}
    for probe in probes:
        person = Person(probe.fact, probe.question.partition(",")[0], {}, probe.split, probe.group)
        people.setdefault(probe.fact, person).facts[probe.field] = probe.answer
    return list(people.values())
