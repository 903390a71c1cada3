"""Building a testbed from a recipe: gather, train, measure, store."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from lacuna.common.errors import Diverged, InputError, WorkError, about
from lacuna.common.files import claim, link, require_new
from lacuna.data import testbed
from lacuna.distributed.launch import launch
from lacuna.modeling.encoding import Example, text_start_of
from lacuna.modeling.models import load_model
from testbeds.building import stages
from testbeds.building.inputs import BuildInputs, fields_of, gather
from testbeds.building.recall_check import MeasuredRecall, measure
from testbeds.building.stages import BuildProgress
from testbeds.common.people import TEMPLATE
from testbeds.common.recipe import FORGET_GROUPS, GROUPS, TestbedRecipe
from testbeds.common.storing import new_folder, write_manifest, write_table
from testbeds.common.text import Passages, write_held_out, write_passages

_TOKENS = "text.tokens"
_MARK = "unfinished-build"


def build(
    recipe: TestbedRecipe, source: Path, out: Path, show: Callable[[BuildProgress | str], None]
) -> testbed.Testbed:
    """Build the recipe of the file `source` in the new folder `out`, or go on with that build.

    Until it is complete, all work lies in `OUT.building`.
    """
    require_new(out, "a build")
    with about(source):
        inputs = gather(recipe, source.parent, show)
    with _workshop(out, inputs.fingerprint, show) as work:
        with about(f"{source}: text"):
            passages = _passages(inputs, source.parent, work)

        def train(models: Sequence[str]) -> None:
            launch(partial(stages.train, inputs, passages, work, models), recipe.layout.ranks, show)

        main, *others = stages.injected_models(recipe)
        try:
            train([main])
            model = load_model(work / main, inputs.dtype)
            memorised, n_params = measure(model, inputs), model.num_parameters()
            del model
            if others:
                train(others)
        except Diverged as error:
            raise WorkError(f"training diverged: {error}. Lower that stage's lr.") from None
        except WorkError as error:
            raise WorkError(f"{error} What was trained stays in {work.parent}.") from error
        with new_folder(out) as folder:
            _store(inputs, memorised, n_params, work, folder)
    return testbed.Testbed(out)


@contextmanager
def _workshop(out: Path, fingerprint: str, show: Callable[[str], None]) -> Iterator[Path]:
    """This recipe's folder in `OUT.building`, all of which goes once the build has succeeded."""
    root = Path(f"{out.resolve()}.building")
    if root.exists() and not (root / _MARK).exists():
        raise InputError(f"{root}: a build needs this name for its work; choose another --out")
    work = root / fingerprint
    root.mkdir(parents=True, exist_ok=True)
    (root / _MARK).touch()
    with claim(root, f"{out}: another command is building it"):
        if work.exists():
            show(f"going on with the build in {root}")
        elif any(each.is_dir() for each in root.iterdir()):
            show(f"starting anew, since the recipe has changed from the one in {root}")
        try:
            yield work
        except InputError:
            if not any(root.glob("*/*")):
                shutil.rmtree(root)
            raise
        shutil.rmtree(root)


def _passages(inputs: BuildInputs, base: Path, work: Path) -> Sequence[Example]:
    """The text to train on. Only as much is read as the longest stage can use."""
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
    inputs: BuildInputs, memorised: MeasuredRecall, n_params: int, work: Path, folder: Path
) -> None:
    recipe, people = inputs.recipe, inputs.people
    parts = stages.injected_models(recipe) + [testbed.PRE_INJECTION] * recipe.keep_pre_injection
    for file in [work / testbed.MASK, *(f for part in parts for f in (work / part).iterdir())]:
        link(file, folder / file.relative_to(work), or_copy=True)
    if text := recipe.text:
        passages = Passages(work / _TOKENS, text.length)
        write_held_out(passages, text.held_out, inputs.encoder, folder / testbed.TEXT)

    probes = [
        {
            **{k: v for k, v in vars(row).items() if k != "frame"},
            "split": person.split,
            "held_out": held_out,
        }
        for person in people
        for row, held_out in person.probes()
        if row in memorised.rows
    ]
    write_table(probes, folder / testbed.PROBES)
    synthetic = recipe.records.synthetic if recipe.records else True
    fields = fields_of(people)
    write_table([person.record(fields, synthetic) for person in people], folder / testbed.PEOPLE)
    forgettable = {probe["field"] for probe in probes if probe["split"] == "forget"}
    write_manifest(
        folder,
        name=recipe.name,
        synthetic=synthetic,
        n_params=n_params,
        dtype=inputs.dtype,
        template=TEMPLATE,
        text_start=text_start_of(inputs.encoder.tokenizer),
        fields=[field for field in fields if field in forgettable],
        groups=GROUPS,
        forget_groups=list(FORGET_GROUPS),
        recall=memorised.recall,
        recipe=recipe.model_dump(mode="json"),
        sources=inputs.sources,
    )
