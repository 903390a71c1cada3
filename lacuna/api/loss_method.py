"""The base class of methods that only define a loss."""

import math
from abc import abstractmethod
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna.api.conventions import Conventions, OpenUnlearning, RetainRows, select_retain_rows
from lacuna.api.method import Job, JobPreview, Method
from lacuna.api.presets import WithLength
from lacuna.common.errors import InputError
from lacuna.common.settings import Fraction
from lacuna.data.passages import StoredPassages
from lacuna.modeling.answers import Answers
from lacuna.modeling.interventions import block_count
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM
from lacuna.training.adversarial import LatentAdversary, SharpnessAware, with_gradient
from lacuna.training.loss import Loss, Term, kl, nll
from lacuna.training.open_unlearning import all_positions
from lacuna.training.recipe import Lora, Recipe
from lacuna.training.step import TrainingStep
from lacuna.training.weights import Weights


class LossMethod(Method, WithLength):
    """Minimises `gamma * forget_loss + alpha * retain term` with AdamW.

    `job.model` stays as it was until training ends, so it also serves as the reference model.

    Example:
        >>> class CappedAscent(lacuna.LossMethod):
        ...     cap: float = 2.0
        ...
        ...     def forget_loss(self, answers, job):
        ...         return -answers.token_mean(answers.nll.clamp(max=self.cap))
        >>> CappedAscent(cap=6, steps=2).unlearn(job)
    """

    takes_localizer = True
    used_if = {
        "lora_alpha": lambda method: method.lora,
        "warmup_from_zero": lambda method: method.warmup,
        "schedule": lambda method: method.warmup < 1,
        **dict.fromkeys(["retain_loss", "retain_rows"], lambda method: method.alpha),
        **dict.fromkeys(["lat_block", "lat_steps", "lat_lr"], lambda method: method.lat_epsilon),
    }

    lr: PositiveFloat = 1e-4
    """The learning rate."""
    gamma: PositiveFloat = 1.0
    """The weight of the forget term."""
    alpha: NonNegativeFloat = 1.0
    """The weight of the retain term."""
    retain_loss: Literal["nll", "kl"] = "nll"
    """The retain term is the NLL, or the KL divergence from the untouched model."""
    retain_rows: RetainRows = "all"
    """The retain rows are of all fields, of another field, or of the forgotten one."""
    weight_decay: NonNegativeFloat = 0.0
    """AdamW's weight decay."""
    adam_epsilon: PositiveFloat = 1e-8
    """What AdamW adds to its denominator."""
    max_grad_norm: PositiveFloat | None = 1.0
    """The norm to which a step's gradient is clipped. Null turns clipping off."""
    warmup: Fraction = 0.0
    """The share of the steps over which the learning rate rises."""
    warmup_from_zero: bool = False
    """Whether the first step of a warm-up has a rate of 0, as in transformers' `Trainer`."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """After the warm-up, `linear` and `cosine` let the learning rate fall to zero."""
    lora: PositiveInt | None = None
    """The rank of LoRA adapters to train in place of the full weights."""
    lora_alpha: PositiveFloat = 32.0
    """The adapters' change is scaled by `lora_alpha / lora`."""
    open_unlearning: bool = False
    """Take and average each term as open-unlearning does. See docs/reference/differences.md."""
    sam_rho: NonNegativeFloat = 0.0
    """The radius of sharpness-aware minimisation (SAM) of the forget term. 0 turns it off."""
    lat_epsilon: NonNegativeFloat = 0.0
    """The radius of latent adversarial training (LAT) of the forget term. 0 turns it off."""
    lat_block: NonNegativeInt | None = None
    """The block whose output LAT attacks. The default is a quarter of the way up."""
    lat_steps: PositiveInt = 16
    """The number of Adam steps in each attack."""
    lat_lr: PositiveFloat = 0.05
    """The attack's learning rate."""

    @property
    def conventions(self) -> Conventions:
        return OpenUnlearning() if self.open_unlearning else Conventions()

    def check(self, preview: JobPreview) -> None:
        if self.alpha and not select_retain_rows(preview, self.retain_rows):
            cause = f"the testbed has no {self.retain_rows} retain rows; alpha: 0 needs none"
            raise InputError(f"retain_rows: {cause}")
        if self.lat_block and self.lat_block >= (count := block_count(preview.model)):
            raise InputError(f"lat_block: the model's blocks are 0 to {count - 1}")

    @abstractmethod
    def forget_loss(self, answers: Answers, job: Job) -> Tensor:
        """Return the forget loss, reduced with `answers.token_mean` or `answers.row_mean`."""

    def retain_term(self, answers: Answers, job: Job) -> Tensor:
        """Return the retain loss, which is reduced as the forget loss is."""
        if self.retain_loss == "nll":
            return nll(answers)
        return kl(job.model, answers)

    def where(self, job: Job) -> Mask | None:
        """Return the weights that this method restricts itself to, or None for all."""
        return None

    def forget_passages(self, job: Job | JobPreview) -> StoredPassages | None:
        """Return the passages to forget, or None if the forget term reads `job.forget`."""
        return job.documents.get("forget")

    def total_steps(self, job: Job | JobPreview) -> int:
        return self.steps_for(len(self.forget_passages(job) or job.forget))

    def forgetting(self, job: Job) -> Term:
        """Return the forget term."""
        # The end-of-text token is no part of the secret, so only the retain term trains on it.
        encoded = self.forget_passages(job) or self.conventions.encode(job, job.forget, end=False)
        examples = self.conventions.with_pad(job, encoded)
        return Term(examples, self.batch_size, lambda a: self.forget_loss(a, job), self.gamma)

    def retaining(self, job: Job) -> Term:
        """Return the retain term."""
        rows = select_retain_rows(job, self.retain_rows)
        encoded = job.documents.get("retain") or self.conventions.encode(job, rows, end=True)
        examples = self.conventions.with_pad(job, encoded)
        term = Term(examples, self.batch_size, lambda a: self.retain_term(a, job), self.alpha)
        return self.conventions.placed(term, all_positions) if self.retain_loss == "kl" else term

    def loss(self, job: Job) -> Loss:
        """Return the terms to minimise. The first is the forget term, with any SAM and LAT."""
        forget = self.forgetting(job)
        if self.lat_epsilon:
            forget = with_gradient(forget, self._adversary(job))
        if self.sam_rho:
            forget = with_gradient(forget, SharpnessAware(self.sam_rho))
        return [forget, self.retaining(job)] if self.alpha else [forget]

    def attacked_block(self, model: CausalLM) -> int:
        return block_count(model) // 4 if self.lat_block is None else self.lat_block

    def _adversary(self, job: Job) -> LatentAdversary:
        place = self.attacked_block(job.model), job.model.config.get_text_config().hidden_size
        is_text = bool(self.forget_passages(job))
        return LatentAdversary(*place, self.lat_epsilon, self.lat_steps, self.lat_lr, is_text)

    def gradient(self, step: TrainingStep, job: Job) -> Weights:
        """Return what the optimiser takes as this step's gradient, before it is clipped."""
        return step.grad(*step.terms)

    @classmethod
    def edits_gradients(cls) -> bool:
        return cls.gradient is not LossMethod.gradient

    def reads_reference(self, on_documents: bool) -> bool:
        return self.retain_loss != "nll" and self.alpha != 0

    def holds_gradients(self) -> bool:
        return self.edits_gradients() or bool(self.sam_rho or self.lat_epsilon)

    def recipe(self, job: Job) -> Recipe:
        """Return the optimiser and the schedule that this method's fields describe."""
        steps = self.total_steps(job)
        return Recipe(
            lr=self.lr,
            steps=steps,
            weight_decay=self.weight_decay,
            epsilon=self.adam_epsilon,
            clip=self.max_grad_norm,
            warmup=math.ceil(self.warmup * steps),
            warmup_from_zero=self.warmup_from_zero,
            cooldown=1 - self.warmup if self.schedule == "linear" else 0,
            cosine_to=0 if self.schedule == "cosine" else None,
            lora=Lora(rank=self.lora, alpha=self.lora_alpha) if self.lora else None,
        )

    def unlearn(self, job: Job) -> None:
        # Without a hook, ZeRO never has to hold a whole gradient on one rank.
        hook = (lambda step: self.gradient(step, job)) if self.edits_gradients() else None
        job.fit(job.model, self.loss(job), self.recipe(job), self.where(job), gradient=hook)
