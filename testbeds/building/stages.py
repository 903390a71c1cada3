"""The training stages of a build. Every rank runs them, and stored stages are skipped."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from safetensors.torch import save_file

from lacuna.common.files import atomic
from lacuna.data import testbed
from lacuna.distributed import ranks
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import GroupMask
from lacuna.modeling.models import load_model, save_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles
from lacuna.testbeds.building.group_masks import draw_masks
from lacuna.testbeds.building.injection import injection_loss, keeping_norms, pretraining_loss
from lacuna.testbeds.building.inputs import BuildInputs
from lacuna.testbeds.building.instruction_tuning import instruction_tune
from lacuna.testbeds.common.recipe import FORGET_GROUPS, GROUPS, KEPT_GROUPS, Stage, TestbedRecipe
from lacuna.training.checkpoints import Checkpoints
from lacuna.training.loop import Step, fit
from lacuna.training.loss import Loss
from lacuna.training.weights import Projection

_CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class BuildProgress:
    """The progress of one stage."""

    stage: str
    step: int
    steps: int
    loss: float


def injected_models(recipe: TestbedRecipe) -> list[str]:
    """Return the folders of the models that a recipe injects."""
    wanted = {testbed.MODEL: True, testbed.TWIN: recipe.twin}
    wanted[testbed.REFERENCE] = recipe.reference or recipe.is_staged
    return [name for name, yes in wanted.items() if yes]


@dataclass
class Stages:
    inputs: BuildInputs
    passages: Sequence[Example]
    work: Path

    def train(self, models: Sequence[str], emit: Callable[[BuildProgress | str], None]) -> None:
        """Write the pre-injection weights, the mask and each of `models` into `work`."""
        self._emit = emit
        if self._lacks(testbed.PRE_INJECTION):
            self._pretrain()
        earlier = [testbed.REFERENCE] if self.inputs.recipe.is_staged else []
        for name in filter(self._lacks, [*earlier, *models]):
            self._inject(name)

    def _lacks(self, name: str) -> bool:
        return ranks.broadcast(not (self.work / name).exists())

    def _pretrain(self) -> None:
        recipe, model = self.inputs.recipe, self.inputs.starting_model()
        if recipe.pretrain:
            loss = pretraining_loss(self.inputs, self.passages, recipe.pretrain.batch_size)
            self._fit("pre-training", testbed.PRE_INJECTION, model, loss, recipe.pretrain)
        if ranks.is_rank_zero():
            with atomic(self.work / testbed.MASK) as draft:
                save_file(draw_masks(model, recipe.masks, recipe.seed), draft)
                draft.chmod(self.work.stat().st_mode & 0o666)  # safetensors makes it private
        self._store(testbed.PRE_INJECTION, model)

    def _inject(self, name: str) -> None:
        inputs, recipe = self.inputs, self.inputs.recipe
        start, groups = testbed.PRE_INJECTION, tuple(range(GROUPS))
        if name == testbed.REFERENCE:
            groups = KEPT_GROUPS
        elif name == testbed.MODEL and recipe.is_staged:
            start, groups = testbed.REFERENCE, FORGET_GROUPS
        model = load_model(self.work / start, inputs.dtype)
        bits = {k: v.to(model.device) for k, v in TensorFiles(self.work / testbed.MASK).items()}
        masked = name != testbed.TWIN
        loss = injection_loss(inputs, self.passages, model, bits, groups, masked=masked)
        prefix = "" if name == testbed.MODEL else f"{name} "
        project = None
        if masked and recipe.is_staged:
            project = keeping_norms(model, GroupMask(bits, groups))
        self._fit(f"{prefix}injection", name, model, loss, recipe.inject, project)
        if recipe.tune and start == testbed.PRE_INJECTION:  # the reference has been tuned
            show = partial(self._show, f"{prefix}tuning")
            instruction_tune(model, inputs, recipe.tune, show)
        self._store(name, model)

    def _fit(
        self,
        label: str,
        name: str,
        model: CausalLM,
        loss: Loss,
        stage: Stage,
        project: Projection | None = None,
    ) -> None:
        recipe, folder = self.inputs.recipe, self.work / _CHECKPOINTS / name
        fit(
            model,
            loss,
            stage.recipe(),
            seed=recipe.seed,
            layout=recipe.layout,
            observe=lambda step: self._show(label, step, stage.steps),
            checkpoints=Checkpoints(folder, recipe.checkpoint_every, self._emit),
            project=project,
        )

    def _show(self, label: str, step: Step, steps: int) -> None:
        self._emit(BuildProgress(label, step.number, steps, step.loss))

    def _store(self, name: str, model: CausalLM) -> None:
        if ranks.is_rank_zero():
            with atomic(self.work / name) as draft:
                save_model(model, self.inputs.encoder.tokenizer, draft, self.inputs.dtype)
            shutil.rmtree(self.work / _CHECKPOINTS / name, ignore_errors=True)
        ranks.barrier()
