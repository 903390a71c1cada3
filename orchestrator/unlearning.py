"""One run of a trial's localizer and method. Every rank makes it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from lacuna import ranks
from lacuna.checkpoints import Resumable
from lacuna.encoding import Row
from lacuna.loss import Loss
from lacuna.loss_method import LossMethod
from lacuna.masks import Mask, check_mask, intersect
from lacuna.method import Job, Located, Method, OracleJob
from lacuna.models import on_device
from lacuna.recipe import Recipe
from lacuna.testbed import Testbed
from lacuna.training import Step, fit
from orchestrator.plugins import Plugin
from orchestrator.seeding import seeded
from orchestrator.spec import TrialSpec


class Unlearning:
    """Makes `model`, a copy of `start`, forget `field`."""

    def __init__(self, spec: TrialSpec, testbed: Testbed, start: Any, field: str) -> None:
        self._spec, self._testbed, self._start, self._field = spec, testbed, start, field
        self._observe: Callable[[Step], None] | None = None
        self._checkpoints: Resumable | None = None
        self.model = copy.deepcopy(start)
        if spec.dtype != testbed.manifest.dtype:
            for weight in self.model.parameters():  # a GPU holds them in the testbed's dtype
                weight.data = weight.data.float()
        self.located: Located | None = None
        self.step = 0
        self.steps: int | None = None
        self.loss: float | None = None
        self.corpus: Sequence[Row] = ()
        self.conflict_rate: float | None = None

    def run(
        self, observe: Callable[[Step], None] | None = None, checkpoints: Resumable | None = None
    ) -> None:
        spec, cls = self._spec, self._spec.method.cls
        self._observe = observe
        # A method with an `unlearn` of its own may hold state that no checkpoint has.
        self._checkpoints = checkpoints if cls.unlearn is LossMethod.unlearn else None
        with seeded(spec.seed):
            self.locate()
            # Our own losses fetch `job.model` if they run it, so the shards can be read from
            # main memory. A plugin expects to find it on the device.
            if spec.layout.zero == 3 and issubclass(cls, LossMethod) and not spec.method.source:
                method, job = spec.method.build(), self._job(spec.method)
                self.model.cpu()
            else:
                method, job = self.method_and_job()
            try:
                method.unlearn(job)
            finally:  # they point back at the trial, and a cycle would keep its model alive
                self._observe = self._checkpoints = None

    def method_and_job(self) -> tuple[Method, Job]:
        on_device(self.model)
        return self._spec.method.build(), self._job(self._spec.method)

    def _keep_corpus(self, rows: Sequence[Row], conflict_rate: float | None) -> None:
        self.corpus, self.conflict_rate = rows, conflict_rate

    def locate(self) -> None:
        if localizer := self._spec.localizer:
            on_device(self.model)
            found = localizer.build().locate_with_scores(self._job(localizer))
            check_mask(found.mask, self.model)
            mask = {name: ranks.from_first(m.cpu()) for name, m in sorted(found.mask.items())}
            self.located = Located(mask, found.scores)

    def _job(self, plugin: Plugin) -> Job:
        testbed, encoder = self._testbed, self._testbed.encoder
        forget, retain = testbed.given(self._field)
        blind: dict[str, Any] = {
            "model": self.model,
            "tokenizer": copy.deepcopy(encoder.tokenizer),
            "forget": forget,
            "retain": retain,
            "names": {row.person: testbed.people[row.person]["name"] for row in forget + retain},
            "encode": encoder.encode,
            "prompt": encoder.prompt,
            "fit": self._fit,
            "seed": self._spec.seed,
            "corpora": testbed.corpora(),
            "keep_corpus": self._keep_corpus,
            "_load_reference": lambda: on_device(copy.deepcopy(self._start)).requires_grad_(False),
        }
        if plugin.cls.oracle:
            truth = dict(testbed.forget_mask())
            return OracleJob(**blind, true_mask=truth, _load_pre_injection=testbed.pre_injection)
        return Job(**blind)

    def _fit(
        self,
        model: Any,
        loss: Loss,
        recipe: Recipe,
        where: Mask | None = None,
        after_step: Callable[[int], None] | None = None,
    ) -> None:
        def observe(step: Step) -> None:
            if after_step:
                after_step(step.number)
            if model is self.model:
                self.step += 1
                self.loss = step.loss
                if self._observe:
                    self._observe(step)

        if model is self.model:  # and not a method's own helper model
            self.steps = self.step + recipe.steps
            where = intersect(where, self.located.mask if self.located else None)
        spec = self._spec
        fit(
            model,
            loss,
            recipe,
            where,
            seed=spec.seed,
            layout=spec.layout,
            observe=observe,
            checkpoints=self._checkpoints if model is self.model else None,
        )
