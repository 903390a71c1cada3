"""Retraining without the forget people, which is the yardstick for every other method."""

import math

from pydantic import PositiveFloat, PositiveInt

from lacuna import Job, Method, Recipe, Term
from lacuna.api.method import RetrainJob
from lacuna.common.settings import Fraction
from lacuna.distributed import ranks
from lacuna.evaluation.whole_documents import completion
from lacuna.modeling import copies
from lacuna.training.learning_rates import scaled_lr
from lacuna.training.loop import Step
from lacuna.training.recipe import Lora

_WARMUP, _LEAST_BETWEEN_CHECKS = 10, 25


class Retrain(Method):
    """Trains the base model on all of the kept data, until that is fitted as well as before."""

    version = 1
    retrains = True
    space = {"lr_factor": [2, 2 / 3]}
    used_if = {"lr_factor": lambda method: not method.lr, "lora_alpha": lambda method: method.lora}

    lr: PositiveFloat | None = None
    """The learning rate. The default is `lr_factor` times one that is scaled to the model."""
    lr_factor: PositiveFloat = 2.0
    """The factor of the default learning rate."""
    epochs: PositiveFloat = 60
    """The most passes over the kept data. The learning rate falls to zero in the second half."""
    batch_size: PositiveInt = 8
    """The number of documents or rows in a step."""
    fitted: Fraction | None = 0.95
    """Training ends once the kept data is completed and predicted this well, against before.

    With null, it makes all of its epochs.
    """
    lora: PositiveInt | None = None
    """The rank of LoRA adapters to train in place of the full weights."""
    lora_alpha: PositiveFloat = 32.0
    """The adapters' change is scaled by `lora_alpha / lora`."""

    def unlearn(self, job: Job) -> None:
        assert isinstance(job, RetrainJob)
        examples, samples = job.kept
        before = [completion(job.model.eval(), s) for s in samples if self.fitted is not None]
        _start_from_base(job)
        epoch = math.ceil(len(examples) / self.batch_size)
        between_checks = max(_LEAST_BETWEEN_CHECKS, epoch // 4)

        def is_fitted(step: Step) -> bool:
            if self.fitted is None or step.number < epoch or (step.number - epoch) % between_checks:
                return False
            with step.snapshot(None) as model:
                ratios = (
                    completion(model, s).over(b) for s, b in zip(samples, before, strict=True)
                )
                return ranks.broadcast(all(ratio >= self.fitted for ratio in ratios))

        lr = self.lr or self.lr_factor * scaled_lr(job.model, self.lora and self.lora_alpha)
        steps = math.ceil(self.epochs * epoch)
        warmup = _WARMUP if self.fitted is not None else min(_WARMUP, steps // 10)
        lora = Lora(rank=self.lora, alpha=self.lora_alpha) if self.lora else None
        recipe = Recipe(lr=lr, steps=steps, warmup=warmup, cooldown=0.5, lora=lora)
        job.fit(job.model, [Term(examples, self.batch_size)], recipe, until=is_fitted)


def _start_from_base(job: RetrainJob) -> None:
    """Replace every weight and buffer, so that nothing of the untouched model is left."""
    base = job.load_base()
    base.resize_token_embeddings(job.model.config.get_text_config().vocab_size)
    job.model.load_state_dict(base.state_dict())
    copies.offload(job.model)
