"""What a `gradient` hook can do with the model in training.

The hook works on a plain model that every rank holds whole, and that DeepSpeed does not know of.
The ranks divide each batch and add up their gradients, so they all see the same tensors.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from lacuna.common.iterables import batched
from lacuna.distributed import ranks
from lacuna.evaluation import decoding
from lacuna.modeling.answers import Answers, forward
from lacuna.modeling.encoding import SPARE_TOKENS, Example
from lacuna.modeling.interventions import edited
from lacuna.modeling.masks import Mask, apply_masks
from lacuna.modeling.types import CausalLM
from lacuna.training.loss import MicroBatch, Term, split_batches
from lacuna.training.weights import Weights

_GENERATED_AT_ONCE = 64


@dataclass(eq=False)
class TrainingStep:
    """One update, before it is made. Every rank must make the same calls.

    `fit` makes one for each update, and gives it to the `gradient` hook.

    Example:
        >>> def normalised(step: lacuna.TrainingStep):
        ...     return step.grad(*step.terms).unit()
        >>> keep = lacuna.Term(job.encode(job.retain), batch_size=4)
        >>> job.fit(job.model, [keep], lacuna.Recipe(lr=1e-4, steps=2), gradient=normalised)
    """

    number: int
    """The number of updates made so far, with those of the stages that this fit continues."""
    terms: Sequence[Term]
    """The terms of the loss. The `examples` of each are its batch of this step."""
    state: dict[str, Any]
    """Values that the hook keeps from one step to the next."""
    _model: CausalLM
    _master: Callable[[str], Tensor]
    _mask: Mask | None
    _most_rows: Callable[[Sequence[Term]], int]
    _seed: int
    _shift: Weights = field(default_factory=Weights)
    _values: dict[int, tuple[Sequence[Example], Tensor]] = field(default_factory=dict)
    _generated: int = 0

    @cached_property
    def _trained(self) -> dict[str, Tensor]:
        return {name: w for name, w in self._model.named_parameters() if w.requires_grad}

    @cached_property
    def weights(self) -> Weights:
        """A copy of the trained weights in fp32, without any shift."""
        return Weights({name: self._master(name).clone() for name in self._trained})

    def grad(self, *terms: Term) -> Weights:
        """Return the gradient of the terms' sum on all their examples. It is 0 outside the mask."""
        total = Weights()
        for term in terms:
            plain = replace(term, gradient=None)
            total += term.gradient(self, plain) if term.gradient else self._plain_grad(term)
        return total

    def _plain_grad(self, term: Term) -> Weights:
        weights, loss = self._trained, torch.zeros((), device=self._model.device)
        sums = {name: torch.zeros_like(w, dtype=torch.float32) for name, w in weights.items()}
        with torch.enable_grad():
            for micro_batch in self._passes(term):
                value = micro_batch.value(self._model)
                parts = torch.autograd.grad(value, list(weights.values()), materialize_grads=True)
                for total, part in zip(sums.values(), parts, strict=True):
                    total += part
                loss += value.detach()
        self._values.setdefault(id(term.examples), (term.examples, ranks.all_reduce_sum(loss)))
        for name, part in sums.items():
            sums[name] = apply_masks(name, ranks.all_reduce_sum(part), self._mask, term.where)
        return Weights(sums)

    @torch.no_grad()
    def value(self, *terms: Term) -> Tensor:
        """Return the terms' sum on all their examples."""
        values = (batch.value(self._model) for term in terms for batch in self._passes(term))
        return ranks.all_reduce_sum(sum(values, torch.zeros((), device=self._model.device)))

    def _passes(self, term: Term) -> Iterator[MicroBatch]:
        batch, rewind = term.collate(term.examples), term.rewind
        with rewind.applied(self._model, self.number) if rewind else nullcontext():
            most = self._most_rows([term])
            own = split_batches([term], [batch], *ranks.rank_and_world_size(), most)
            yield from (micro_batch for micro_batch in own if micro_batch.slices[0].examples)

    @contextmanager
    def shifted(self, direction: Mapping[str, Tensor]) -> Iterator[None]:
        """Add `direction` to the trained weights within the block, as far as the mask allows."""
        names = [name for name in self._trained if name in direction]
        earlier, data = self._shift, {name: self._trained[name].data for name in names}
        self._shift = earlier + Weights({name: direction[name] for name in names})
        try:
            for name in names:  # the old tensor may be DeepSpeed's, so it is never written to
                moved = self._master(name) + apply_masks(name, self._shift[name], self._mask)
                self._trained[name].data = moved.to(data[name].dtype)
            yield
        finally:
            self._shift = earlier
            for name in names:
                self._trained[name].data = data[name]

    def predict(
        self, answers: Answers, added: Mapping[int, Tensor], block: int | None = None
    ) -> Answers:
        """Run the rows of `answers` again, with gradients, and add to some blocks' outputs.

        Args:
            answers: What a term's `value` was given during `grad` or `value`.
            added: For each block, a vector for every position, or a tensor of the shape
                [rows, n, hidden] for the first n positions of each row.
            block: The block whose output the result holds as `states`.
        """
        with edited(self._model, {number: partial(_add, t) for number, t in added.items()}):
            logits, states = forward(self._model, answers.examples, block, padded=True)
        rivals = answers.rivals and self.predict(answers.rivals, added)
        return Answers(answers.examples, logits, answers.batch, rivals, states)

    def generate(
        self,
        examples: Sequence[Example],
        ends: Collection[int],
        *,
        tokens: int | None = None,
        temperature: float = 0.0,
    ) -> list[Example]:
        """Return the examples with the model's own replies as their answers.

        Args:
            examples: The prompts to continue.
            ends: A reply stops after the first of these tokens, which are usually `job.ends`.
            tokens: The limit of a reply. The default is a few more than the example's answer has.
            temperature: 0 decodes greedily. Samples follow from the seed and the step.
        """

        def replies(call: int, batch: Sequence[Example]) -> Iterator[Example]:
            seed = hash((self._seed, self.number, call)) % 2**63
            select = decoding.sampler(seed, None, temperature) if temperature else decoding.greedy
            limits = [tokens or len(example.answer) + SPARE_TOKENS for example in batch]
            written = decoding.generate(self._model, [e.prompt for e in batch], limits, (), select)
            for example, reply in zip(batch, written, strict=True):
                last = next((n for n, token in enumerate(reply) if token in ends), len(reply))
                yield Example(example.prompt, tuple(reply[: last + 1]), pad=example.pad)

        batches = list(enumerate(batched(examples, _GENERATED_AT_ONCE), self._generated))
        self._generated += len(batches)
        return [*chain(*ranks.map_sharded(batches, lambda own: [[*replies(*b)] for b in own]))]

    def streamed_loss(self) -> Tensor:
        """Add up the first value that `grad` found on each batch, or else the terms' values."""
        values = [value for _, value in self._values.values()]
        return torch.stack(values).sum() if values else self.value(*self.terms)


GradientHook = Callable[[TrainingStep], Weights]


def sum_of_terms(step: TrainingStep) -> Weights:
    return step.grad(*step.terms)


def _add(added: Tensor, states: Tensor) -> Tensor:
    if added.ndim == 3:
        added = torch.nn.functional.pad(added, (0, 0, 0, states.shape[1] - added.shape[1]))
    return states + added.to(states)
