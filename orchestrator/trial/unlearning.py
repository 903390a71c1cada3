"""Runs a trial's localizer and method once. Every rank does this."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pydantic import BaseModel

from lacuna.api.loss_method import LossMethod
from lacuna.api.method import Job, Localization, Method, OracleJob, RetrainJob
from lacuna.common.errors import InputError
from lacuna.common.files import hash_json
from lacuna.data.kept_data import base_of, kept_data
from lacuna.data.requests import deal_requests
from lacuna.data.testbed import GENERAL
from lacuna.distributed import ranks
from lacuna.distributed.seeding import seeded
from lacuna.modeling import copies
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import Mask, check_mask, intersect
from lacuna.modeling.models import read_model, require_finite, round_weights
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import Tensors
from lacuna.plugins.plugin import Plugin
from lacuna.plugins.scale import AUTO
from lacuna.training.checkpoints import CheckpointStore
from lacuna.training.loop import Step, fit
from lacuna.training.loss import Loss
from lacuna.training.recipe import Recipe
from orchestrator.config.spec import TrialAttempt
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.scaling import interpolate

_MOST_CACHED_MASKS, _LARGEST_CACHED_MASK = 16, 1 << 23


class _Stopped(BaseException):
    """Ends a method at `stop_after`. It passes through a plugin's `except Exception`."""


class Progress(BaseModel):
    """How far a method has trained, and the corpus that it generated."""

    step: int = 0
    steps: int | None = None
    request: int = 1
    loss: float | None = None
    corpus: Sequence[Row] = ()
    conflict_rate: float | None = None


class Unlearning:
    """Makes `model` forget the trial's field. `rerun` names another model folder and field."""

    def __init__(
        self, attempt: TrialAttempt, loaded: LoadedTestbed, rerun: tuple[str, str] | None = None
    ) -> None:
        self._attempt, self._spec = attempt, (spec := attempt.spec)
        self._layout, self._loaded, self._rerun = attempt.placement.layout, loaded, rerun
        self.testbed = testbed = loaded.validation if spec.validation else loaded.testbed
        self.untouched = loaded.untouched
        self._start = testbed.open_model(rerun[0]) if rerun else self.untouched.model
        self._field = rerun[1] if rerun else spec.field
        self._observe: Callable[[Step], None] | None = None
        self._checkpoints: CheckpointStore | None = None
        # A GPU holds a model in the testbed's dtype, which would round a result in another one.
        same_dtype = spec.dtype == testbed.manifest.dtype
        self.model = copies.duplicate(self._start, None if same_dtype else torch.float32)
        self.located: Localization | None = None
        """The localizer's result on the untouched model."""
        self._current: Localization | None = None
        """Its result for the present request."""
        self._fits: list[bool] = []
        """For each fit of this request, whether SAM or LAT took part in it."""
        self.progress = Progress()
        self.scale = attempt.chosen_scale if spec.method.scale == AUTO else spec.method.scale
        """The share of the weight change that is kept, or None until `auto` has chosen it."""
        self._unscaled: CausalLM | None = None
        self.requests = deal_requests(testbed, self._field, spec.requests)

    def run(
        self,
        observe: Callable[[Step], None] | None = None,
        checkpoints: CheckpointStore | None = None,
        between: Callable[[], None] = lambda: None,
    ) -> None:
        """Unlearn each request in turn. `between` is called after all of them but the last."""
        spec = self._spec
        self._observe = observe
        resumable = spec.is_one_plain_fit or (spec.retrained and spec.requests == 1)
        self._checkpoints = checkpoints if resumable else None
        try:
            for number in range(1, spec.requests + 1):
                if number > 1:
                    self._stop_if_due()
                    self._end_request(between)
                self.progress.request = number
                with seeded(spec.seed):
                    self.locate()
                    method, job = self.method_and_job()
                    self._fits = []
                    method.unlearn(job)
                self._check_options(method)
        except _Stopped:
            self.progress.steps = self.progress.step
        finally:  # a cycle through the trial would keep its model alive
            self._observe = self._checkpoints = None

    def _stop_if_due(self) -> None:
        if self.progress.step == self._spec.stop_after:
            raise _Stopped

    def _check_options(self, method: Method) -> None:
        wanted = isinstance(method, LossMethod) and (method.sam_rho or method.lat_epsilon)
        if wanted and not any(self._fits):
            raise InputError("sam_rho and lat_epsilon need a method that fits `self.loss(job)`")

    def round(self) -> None:
        """Round the weights, so that the model is scored as it would be saved."""
        round_weights(self.model.eval(), self._spec.dtype)
        # An edit outside `fit` is worked out on each rank, and GPUs may round it differently.
        ranks.broadcast_tensors(self.model.parameters())
        require_finite(self.model, self._spec.dtype)

    def rescale(self, scale: float) -> None:
        """Keep only a share of the rounded change. Another call replaces that share."""
        if scale != 1 or self._unscaled:
            self._unscaled = self._unscaled or copies.duplicate(self.model)
            interpolate(self.model, self._start, self._unscaled, scale, self._spec.dtype)
            require_finite(self.model, self._spec.dtype)

    def apply_scale(self) -> None:
        """Scale the rounded change for good."""
        assert self.scale is not None
        self.rescale(self.scale)
        self._unscaled = None

    def _end_request(self, between: Callable[[], None]) -> None:
        """Make the model, as it would be saved, the next request's start and reference."""
        self.round()
        self.apply_scale()
        between()
        self._start = copies.duplicate(self.model)

    def method_and_job(self) -> tuple[Method, Job]:
        return self._spec.method.build(), self._job(self._spec.method)

    def fresh(self) -> tuple[Method, Job]:
        """Return the method with a job on a new copy of the untouched model, for a scorer."""
        copies.offload(self.model)
        return Unlearning(self._attempt, self._loaded).method_and_job()

    def rerun(self, part: str, field: str) -> Tensors:
        """Run the method on another of the testbed's models or fields, for a scorer."""
        copies.offload(self.model)
        work = Unlearning(self._attempt, self._loaded, (part, field))
        work.run()
        work.round()
        work.scale = self.scale
        work.apply_scale()
        copies.offload(work.model)
        return Tensors.of_model(work.model, f"{part} after unlearning {field}")

    def _keep_corpus(self, rows: Sequence[Row], conflict_rate: float | None) -> None:
        self.progress.corpus, self.progress.conflict_rate = rows, conflict_rate

    def locate(self) -> None:
        if localizer := self._spec.localizer:
            located = self._localization(localizer)
            self.located, self._current = self.located or located, located

    def _localization(self, localizer: Plugin) -> Localization:
        spec = self._spec
        masks = {} if self._rerun or spec.requests > 1 else self._loaded.masks
        key = hash_json([localizer.identity(), self._field, spec.validation, spec.dtype, spec.seed])
        if key in masks:
            return masks[key]
        result = localizer.build().locate_with_scores(self._job(localizer))
        check_mask(result.mask, self.model)
        # GPUs may round differently, but all ranks must agree on the mask.
        mask = {name: ranks.broadcast(m.cpu()) for name, m in sorted(result.mask.items())}
        located = Localization(mask, result.scores)
        # A plugin may draw from the global generators, so skipping it could change the result.
        if not localizer.source and sum(m.numel() for m in mask.values()) <= _LARGEST_CACHED_MASK:
            masks[key] = located
            if len(masks) > _MOST_CACHED_MASKS:
                del masks[next(iter(masks))]
        return located

    def _job(self, plugin: Plugin) -> Job:
        testbed, encoder = self.testbed, self.testbed.encoder
        request = self.requests[self.progress.request - 1]
        _, retain = testbed.training_rows(self._field)
        forget, is_untouched = tuple(request.rows), self.progress.request == 1 and not self._rerun
        blind: dict[str, Any] = {
            "model": self.model,
            "tokenizer": copy.deepcopy(encoder.tokenizer),
            "forget": forget,
            "retain": retain,
            "names": testbed.names(forget + retain),
            "encode": encoder.encode,
            "prompt": encoder.prompt,
            "fit": self._fit,
            "seed": self._spec.seed,
            "corpora": testbed.corpora(),
            "general": testbed.rows(GENERAL),
            "located": self._current if plugin is self._spec.method else None,
            "keep_corpus": self._keep_corpus,
            "text_start": encoder.text_start,
            "end_of_turn": encoder.end,
            "_stop_tokens": encoder.ends,
            "_encoder": encoder,
            "cache": self._loaded.job_cache if is_untouched else {},
            "documents": testbed.documents
            | ({"forget": request.passages} if request.passages else {}),
            "_load_reference": lambda: copies.duplicate(self._start).requires_grad_(False),
        }
        if plugin.cls.oracle:
            truth = dict(testbed.forget_mask())
            return OracleJob(**blind, true_mask=truth, _load_pre_injection=testbed.pre_injection)
        if plugin is self._spec.method and self._spec.all_data:
            base = partial(read_model, testbed.path / base_of(testbed), "float32")
            return RetrainJob(**blind, kept=kept_data(testbed, self._field), load_base=base)
        return Job(**blind)

    def _fit(
        self,
        model: CausalLM,
        loss: Loss,
        recipe: Recipe,
        where: Mask | None = None,
        after_step: Callable[[int], None] | None = None,
        until: Callable[[Step], bool] | None = None,
        **options: Any,
    ) -> None:
        own_model, progress = model is self.model, self.progress  # a method may fit a helper too
        is_cut = False

        def observe(step: Step) -> None:
            if after_step:
                after_step(step.number)
            if own_model:
                progress.step, progress.loss = progress.step + 1, step.loss
                if self._observe:
                    self._observe(step)

        def ends_early(step: Step) -> bool:
            nonlocal is_cut
            ends = bool(until and until(step))
            # A fit that ends here anyway is followed by whatever the method does before the next.
            if own_model and not ends and step.number < recipe.steps:
                ends = is_cut = progress.step + 1 == self._spec.stop_after
            if ends and own_model:
                progress.steps = progress.step + 1
            return ends

        if own_model:
            self._stop_if_due()
            progress.steps = progress.step + recipe.steps
            if self._fits and self._observe:  # the last stage's last step was taken for the end
                self._observe(Step(progress.step, progress.loss or 0, self._snapshot))
            self._fits.append(any(term.gradient for term in loss))
            where = intersect(where, self._current.mask if self._current else None)
        options |= {"observe": observe, "checkpoints": self._checkpoints if own_model else None}
        options["until"] = ends_early
        fit(model, loss, recipe, where, seed=self._spec.seed, layout=self._layout, **options)
        if is_cut:
            raise _Stopped

    @contextmanager
    def _snapshot(self, _dtype: torch.dtype | None) -> Iterator[CausalLM]:
        round_weights(model := copies.duplicate(self.model).eval(), self._spec.dtype)
        yield model
