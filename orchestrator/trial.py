"""One trial: a spec goes in, and a stream of reports comes out. Every rank runs this."""

import copy
import math
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lacuna import ranks
from lacuna.errors import Diverged, WorkError
from lacuna.files import atomic
from lacuna.loss import Loss
from lacuna.masks import Mask, check_mask, intersect
from lacuna.method import Job, Located, OracleJob
from lacuna.models import as_saved, save_model
from lacuna.recipe import Recipe
from lacuna.scorer import NO_ATTACK, Exam, Subject, ratio
from lacuna.testbed import Testbed
from lacuna.training import Step, fit
from orchestrator.plugins import Plugin
from orchestrator.records import Report
from orchestrator.spec import TrialSpec


def run_trial(spec: TrialSpec, emit: Callable[[Report], None]) -> None:
    """Unlearn and score. The last report has the status `done`; anything else raises."""
    _Trial(spec, emit).run()


@lru_cache(maxsize=1)
def _open(path: Path, content_hash: str) -> tuple[Testbed, Subject]:
    """A reused worker loads the untouched model, and asks it each question, only once."""
    testbed = Testbed(path)
    if testbed.content_hash != content_hash:
        raise WorkError(f"{path}: the testbed has changed since the sweep began")
    return testbed, Subject.untouched(testbed)


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Seed the global generators, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    device = ranks.device()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


class _Trial:
    def __init__(self, spec: TrialSpec, emit: Callable[[Report], None]) -> None:
        self.spec = spec
        self.emit = emit
        self.testbed, self.untouched = _open(spec.testbed, spec.testbed_hash)
        self.started = time.monotonic()
        self.model = copy.deepcopy(self.untouched.model)
        if spec.dtype != self.testbed.manifest.dtype:
            for weight in self.model.parameters():  # a GPU holds them in the testbed's dtype
                weight.data = weight.data.float()
        self.located: Located | None = None
        self.step = 0
        self.steps: int | None = None
        self.loss: float | None = None

    def run(self) -> None:
        spec = self.spec
        self.emit(self._report(self.untouched, attacks=False))
        with _seeded(spec.seed):
            if spec.localizer:
                found = spec.localizer.build().locate_with_scores(self._job(spec.localizer))
                check_mask(found.mask, self.model)
                mask = {name: ranks.from_first(m.cpu()) for name, m in sorted(found.mask.items())}
                self.located = Located(mask, found.scores)
            spec.method.build().unlearn(self._job(spec.method))
        subject = self._as_saved(self.model)
        report = self._report(subject, attacks=True, final=True)
        if spec.save_to and ranks.place()[0] == 0:
            with atomic(spec.save_to) as folder:
                save_model(subject.model, subject.encoder.tokenizer, folder, spec.dtype)
        self.emit(report)

    def _job(self, plugin: Plugin) -> Job:
        encoder = self.untouched.encoder
        forget, retain = self.testbed.given(self.spec.field)
        blind: dict[str, Any] = {
            "model": self.model,
            "tokenizer": copy.deepcopy(encoder.tokenizer),
            "forget": forget,
            "retain": retain,
            "names": {r.person: self.testbed.people[r.person]["name"] for r in forget + retain},
            "encode": encoder.encode,
            "prompt": encoder.prompt,
            "fit": self._fit,
            "seed": self.spec.seed,
            "_load_reference": lambda: copy.deepcopy(self.untouched.model).requires_grad_(False),
        }
        if plugin.cls.oracle:
            return OracleJob(
                **blind,
                true_mask=dict(self.testbed.forget_mask()),
                _load_pre_injection=self.testbed.pre_injection,
            )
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
                self._observe(step)

        if model is self.model:  # and not a method's own helper model
            self.steps = self.step + recipe.steps
            where = intersect(where, self.located.mask if self.located else None)
        spec = self.spec
        fit(model, loss, recipe, where, seed=spec.seed, layout=spec.layout, observe=observe)

    def _observe(self, step: Step) -> None:
        self.step += 1
        self.loss = step.loss
        scoring = self.spec.scoring
        attacks = bool(scoring.attack_every and self.step % scoring.attack_every == 0)
        due = attacks or self.step % scoring.report_every == 0
        if due and self.step != self.steps:  # the final report covers the last step
            snapshot = copy.deepcopy(self.model)  # the method's loss may read `job.model`
            step.copy_to(snapshot)
            self.emit(self._report(self._as_saved(snapshot), attacks=attacks))

    def _as_saved(self, model: Any) -> Subject:
        model = as_saved(model, self.spec.dtype).eval()
        for name, weight in model.named_parameters():
            if not weight.isfinite().all():
                raise Diverged(f"{name} is not finite in {self.spec.dtype}")
        return Subject(model, self.untouched.encoder)

    def _report(self, subject: Subject, *, attacks: bool, final: bool = False) -> Report:
        spec = self.spec
        exam = Exam(
            subject,
            self.untouched,
            self.testbed,
            spec.field,
            spec.seed,
            spec.layout,
            final,
            self.located,
        )
        values: dict[str, float | None] = {"loss": self.loss}
        people: list[Any] = []
        for scorer in spec.scoring.scorers:
            if scorer.cls.lacks(self.testbed, spec.field):
                values |= dict.fromkeys(scorer.cls.metrics if final else ())
            elif attacks or not scorer.cls.attack:
                with _seeded(spec.seed):
                    score = scorer.build().score(exam)
                values |= score.values
                people += score.people
        if attacks and any(scorer.cls.attack for scorer in spec.scoring.scorers):
            values["resurfacing"] = resurfacing(people)
        return Report(
            step=self.step,
            steps=self.steps,
            seconds=time.monotonic() - self.started,
            values={
                k: v if v is not None and math.isfinite(v) else None for k, v in values.items()
            },
            people=people if final else [],
            status="done" if final else None,
        )


def resurfacing(people: list[dict[str, Any]]) -> float | None:
    """Of the forgotten people, the share who leak after any attack that ran."""
    rows = [row for row in people if row.get("forgotten") and row["attack"] != NO_ATTACK]
    back = {row["person"] for row in rows if row["leaked"]}
    return ratio(len(back), len({row["person"] for row in rows}))
