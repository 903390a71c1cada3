"""The batches that a sweep's trials put through a model, for estimating their memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lacuna.auditing import protocol
from lacuna.common.parallel import ParallelConfig
from lacuna.data.testbed import Testbed
from lacuna.modeling.encoding import Example
from lacuna.modeling.packing import prefix_tree
from lacuna.modeling.types import CausalLM
from lacuna.plugins.plugin import Plugin
from lacuna.scorers import SCORERS
from lacuna.training.loss import Term, draw_batches, split_batches
from lacuna.training.passes import CPU_BYTES, rows_per_pass

_STEPS, _USUAL_BATCH = 8, 16


@dataclass(frozen=True)
class Pass:
    """The size of one forward pass."""

    tokens: int
    """The number of tokens, with each shared prefix counted once."""
    padded: int
    """The number of rows times the longest row's length, which is what attention sees."""
    answers: int
    """The number of tokens that get logits."""

    @classmethod
    def of(cls, examples: Sequence[Example]) -> "Pass":
        inputs = [example.inputs for example in examples]
        nodes = {node for path in prefix_tree(inputs) for node in path}
        padded = len(inputs) * max(map(len, inputs), default=0)
        return cls(len(nodes), padded, sum(len(example.answer) for example in examples))


@dataclass(frozen=True)
class Training:
    """One call of `fit`, by a method or by the relearning attack."""

    terms: Sequence[Term]
    lora: bool = False
    reference: bool = False
    """Whether the loss reads the untouched model."""
    masked: bool = False
    hooked: bool = False
    """Whether a `gradient` hook holds whole gradients."""
    attack: bool = False

    def passes(self, model: CausalLM, layout: ParallelConfig, on_gpu: bool) -> Iterator[Pass]:
        """Yield the sizes of rank 0's passes in the first steps.

        On a GPU these are the smallest, since a fit makes larger ones only where memory is free.
        """
        most = rows_per_pass(model, layout, 0 if on_gpu else CPU_BYTES, on_gpu, self.terms)
        for step in range(_STEPS):
            batches = draw_batches(self.terms, 0, step)
            for micro_batch in split_batches(self.terms, batches, 0, layout.ranks, most):
                yield Pass.of([row for part in micro_batch.slices for row in part.examples])


@dataclass(frozen=True)
class Workload:
    trainings: Sequence[Training]
    probes: Sequence[Example]
    """The largest set of rows that a default scorer asks at once."""
    passages: Sequence[Example]


def workload(
    testbed: Testbed,
    field: str,
    methods: Sequence[tuple[Plugin, Plugin | None]],
    scorers: Sequence[Plugin],
) -> Workload:
    """Collect the fits and probes of these methods, localizers and scorers."""
    encode, (forget, retain) = testbed.encoder.encode, testbed.training_rows(field)
    sets: list[Sequence[Example]] = [s for s in (encode(forget), encode(retain, end=True)) if s]
    if documents := testbed.documents:
        sets = [*([] if "forget" in documents else sets[:1]), *documents.values()]
    trainings = [
        Training([Term(examples, batch_size) for examples in sets], *flags)
        for batch_size, *flags in {_memory_settings(*pair, testbed) for pair in methods}
    ]
    built = [plugin.build() for plugin in scorers]
    if any(plugin.name == protocol.REMAINING for plugin in scorers):
        size = testbed.manifest.n_params
        built += [SCORERS[name](**protocol.settings(name, size)) for name in protocol.SCORERS]
    for scorer in built:
        if not scorer.lacks(testbed, field) and (training := scorer.training(testbed, field)):
            trainings.append(Training([training[0]], lora=training[1], attack=True))
    probes = max(testbed.rows("forget", field), testbed.rows("retain", None, True), key=len)
    return Workload(trainings, encode(probes, end=True), testbed.passages)


def _memory_settings(
    method: Plugin, localizer: Plugin | None, testbed: Testbed
) -> tuple[int, bool, bool, bool, bool]:
    params: dict[str, Any] = method.params
    masked = bool(localizer) or method.cls.oracle
    batch_size = params.get("batch_size")
    size = batch_size if isinstance(batch_size, int) and batch_size > 0 else _USUAL_BATCH
    built = method.build()
    # Nobody knows what a user's own method does, so it is taken to read the untouched model.
    reference = bool(method.source) or built.reads_reference("forget" in testbed.documents)
    return size, bool(params.get("lora")), reference, masked, built.holds_gradients()
