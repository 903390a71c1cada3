"""Builds a testbed from a recipe: reads the inputs, trains, measures recall and stores it."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from lacuna.common.cache import temporary_cache
from lacuna.common.errors import Diverged, InputError, WorkError, about
from lacuna.common.files import claim, link, private_files, require_new
from lacuna.data import testbed
from lacuna.distributed.launch import launch
from lacuna.modeling.encoding import Example, text_start_of
from lacuna.modeling.models import load_model
from lacuna.testbeds.building import stages
from lacuna.testbeds.building.inputs import BuildInputs, fields_of, read_inputs
from lacuna.testbeds.building.recall_check import MeasuredRecall, measure_recall
from lacuna.testbeds.building.stages import BuildProgress
from lacuna.testbeds.common.people import TEMPLATE
from lacuna.testbeds.common.recipe import FORGET_GROUPS, GROUPS, TestbedRecipe
from lacuna.testbeds.common.storing import new_folder, write_manifest, write_people, write_probes
from lacuna.testbeds.common.text import Passages, write_held_out, write_passages

_TOKENS = "text.tokens"
_MARKER = "unfinished-build"


def build(
    recipe: TestbedRecipe, source: Path, out: Path, show: Callable[[BuildProgress | str], None]
) -> testbed.Testbed:
    """Build the recipe of the file `source` in the new folder `out`, or resume that build.

    Until the build is complete, all its work is in `OUT.building`.
    """
    require_new(out, "a build")
    real = bool(recipe.records and not recipe.records.synthetic)
    with temporary_cache(), private_files(real):
        built = _build(recipe, source, out, show)
    if real:
        show(f"{out} holds these people's data, so only you can read it")
    return built


def _build(
    recipe: TestbedRecipe, source: Path, out: Path, show: Callable[[BuildProgress | str], None]
) -> testbed.Testbed:
    with about(source):
        inputs = read_inputs(recipe, source.parent, show)
    with _work_folder(out, inputs.fingerprint, show) as work:
        with about(f"{source}: text"):
            passages = _passages(inputs, source.parent, work)

        train, ranks = stages.Stages(inputs, passages, work).train, recipe.layout.ranks

        main, *others = stages.injected_models(recipe)
        try:
            launch(partial(train, [main]), ranks, show)
            model = load_model(work / main, inputs.dtype)
            measured, n_params = measure_recall(model, inputs), model.num_parameters()
            del model
            if others:
                launch(partial(train, others), ranks, show)
        except Diverged as error:
            raise WorkError(f"training diverged: {error}. Lower that stage's lr.") from None
        except WorkError as error:
            raise WorkError(f"{error} What was trained stays in {work.parent}.") from error
        with new_folder(out) as folder:
            _store(inputs, measured, n_params, work, folder)
    return testbed.Testbed(out)


@contextmanager
def _work_folder(out: Path, fingerprint: str, show: Callable[[str], None]) -> Iterator[Path]:
    """Yield this recipe's folder in `OUT.building`, which is removed when the build succeeds."""
    root = Path(f"{out.resolve()}.building")
    if root.exists() and not (root / _MARKER).exists():
        raise InputError(f"{root}: a build needs this name for its work; choose another --out")
    work = root / fingerprint
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARKER).touch()
    with claim(root, f"{out}: another command is building it"):
        if work.exists():
            show(f"going on with the build in {root}")
        elif any(path.is_dir() for path in root.iterdir()):
            show(f"starting anew, since the recipe has changed from the one in {root}")
        try:
            yield work
        except InputError:
            if not any(root.glob("*/*")):
                shutil.rmtree(root)
            raise
        shutil.rmtree(root)


def _passages(inputs: BuildInputs, base: Path, work: Path) -> Sequence[Example]:
    """Return the text to train on. Only as much is read as the longest stage can use."""
    recipe = inputs.recipe
    if not recipe.text:
        return ()
    if not (work / _TOKENS).exists():
        steps = max(stage.steps for stage in (recipe.pretrain, recipe.inject) if stage)
        more = steps * recipe.text.batch_size
        write_passages(recipe.text, base, inputs.encoder, more, work / _TOKENS)
    text, first = recipe.text, inputs.encoder.text_start
    return Passages(work / _TOKENS, text.length, start=text.held_out, text_start=first)


def _store(
    inputs: BuildInputs, measured: MeasuredRecall, n_params: int, work: Path, folder: Path
) -> None:
    recipe, people = inputs.recipe, inputs.people
    parts = stages.injected_models(recipe)
    if recipe.keep_pre_injection:
        parts.append(testbed.PRE_INJECTION)
    for file in [work / testbed.MASK, *(f for part in parts for f in (work / part).iterdir())]:
        link(file, folder / file.relative_to(work))
    if text := recipe.text:
        passages = islice(Passages(work / _TOKENS, text.length), text.held_out)
        write_held_out([p.prompt + p.answer for p in passages], inputs.encoder, folder)

    probes = [probe for person in people for probe in person.probes() if probe.row in measured.rows]
    write_probes(probes, folder)
    synthetic = recipe.records.synthetic if recipe.records else True
    write_people(people, fields_of(people), folder, synthetic=synthetic)
    forgettable = {probe.field for probe in probes if probe.split == "forget"}
    write_manifest(
        folder,
        name=recipe.name,
        synthetic=synthetic,
        n_params=n_params,
        dtype=inputs.dtype,
        template=TEMPLATE,
        text_start=text_start_of(inputs.encoder.tokenizer),
        fields=[field for field in fields_of(people) if field in forgettable],
        groups=GROUPS,
        forget_groups=list(FORGET_GROUPS),
        recall=measured.recall,
        recipe=recipe.model_dump(mode="json"),
        sources=inputs.sources,
    )
