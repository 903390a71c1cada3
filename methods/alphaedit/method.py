"""The method: its settings, its requests and its closed-form update."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from lacuna import InputError, Job, Method
from lacuna.api.method import JobPreview, Space
from lacuna.api.presets import Presets
from lacuna.common.errors import WorkError, about
from lacuna.data.text import TextSource, read_passages
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import generate, sampler
from lacuna.evaluation.refusals import REFUSALS
from lacuna.modeling.answers import block_module, pad
from lacuna.modeling.encoding import Encoder, Example
from lacuna.modeling.masks import find_mlps, is_transposed
from lacuna.modeling.types import CausalLM
from methods.alphaedit.keys import null_spaces
from methods.alphaedit.targets import Request, Search, find_targets, make_request, outputs_at_names
from methods.inputs import inputs_of, layer_of

_NORM = "post_feedforward_layernorm"
_PREFIX_TOKENS = 10
_SAMPLING_BATCH = 64
_PAPER: dict[str, Any] = {
    "first_block": 4,
    "last_block": 8,
    "threshold": 1e-3,
    "lr": 0.05,
    "steps": 50,
    "clamp": 0.5,
    "prefixes": 5,
    "ridge": 1,
    "through_norm": False,
    "text": "wikimedia/wikipedia",
    "text_config": "20231101.en",
    "text_length": 512,
}


class AlphaEdit(Method):
    """Edits MLPs to refuse at each name, only in directions that other text does not use."""

    version: ClassVar[int] = 1
    presets: ClassVar[Presets] = {
        "paper": _PAPER
        | {"batch_size": 5, "kl_weight": 1, "decay": 1, "texts": 50_000, "retain_texts": 50_000},
        "paper_7b": _PAPER
        | {"batch_size": 1, "kl_weight": 0.0625, "decay": 0.5, "texts": 100_000, "retain_texts": 0},
    }
    space: ClassVar[Space] = {"clamp": [0.15, 0.3, 0.6], "free": [0.25, 0.5, 0.75]}
    paths: ClassVar[tuple[str, ...]] = ("text",)

    first_block: NonNegativeInt | None = None
    """Counted from 0. The default is a quarter of the way through the model."""
    last_block: NonNegativeInt | None = None
    """The default is half of the way."""
    threshold: PositiveFloat | None = None
    """A direction is free if the keys' second moment along it is below this."""
    free: Annotated[float, Field(gt=0, le=1)] = 0.25
    """Without a threshold, whose scale differs by model: the share of free directions."""
    text: Annotated[str, Field(min_length=1)] | None = None
    """A file or `datasets` id for the keys' statistics. The default is the model's samples."""
    text_config: str | None = None
    texts: NonNegativeInt = 64
    """Passages of that text."""
    text_length: PositiveInt = 32
    retain_texts: NonNegativeInt | None = None
    """Retain rows among the statistics, repeated if need be. The default is each once."""
    lr: PositiveFloat = 0.5
    steps: PositiveInt = 8
    """Of the search for each target."""
    clamp: PositiveFloat = 0.3
    """The largest shift of a block's output, relative to its length."""
    kl_weight: NonNegativeFloat = 0.0625
    decay: NonNegativeFloat = 0.5
    prefixes: NonNegativeInt = 1
    ridge: PositiveFloat = 1.0
    through_norm: bool = True
    """Where a block normalises its MLP's output, as OLMo-2's do, scale the edit to survive that."""
    batch_size: PositiveInt = 24
    """Rows that are edited together."""

    def _blocks(self, model: CausalLM) -> range:
        count = len(find_mlps(model))
        last = (count - 1) // 2 if self.last_block is None else self.last_block
        first = min(last, count // 4) if self.first_block is None else self.first_block
        if not first <= last < count - 1:
            raise InputError(
                f"first_block, last_block: {first} to {last} must lie within 0 to {count - 2}, "
                "since no answer reads the last block's output at a name"
            )
        return range(first, last + 1)

    def check(self, preview: JobPreview) -> None:
        self._blocks(preview.model)
        if not self.texts and self.retain_texts == 0:
            raise InputError("texts, retain_texts: the keys' statistics need some text")

    def unlearn(self, job: Job) -> None:
        model, blocks = job.model, self._blocks(job.model)
        matrices = [find_mlps(model)[block].exit for block in blocks]
        projections = null_spaces(model, matrices, self._texts(job), self.threshold, self.free)
        if not any(each.any() for each in projections):
            raise WorkError("alphaedit finds no free direction; raise threshold")
        earlier = [torch.zeros_like(each) for each in projections]  # this trial's own edits
        search = Search(self.lr, self.steps, self.kl_weight, self.decay, self.clamp)
        requests = list(self._requests(job))
        for start in range(0, len(requests), self.batch_size):
            batch = requests[start : start + self.batch_size]
            targets = find_targets(model, blocks[-1], batch, search)
            for number, name in enumerate(matrices):
                left = (targets - outputs_at_names(model, blocks[-1], batch)).double()
                wanted = left / (len(matrices) - number)
                keys, layer = keys_at_names(model, name, batch), layer_of(model, name)
                norm = getattr(block_module(model, blocks[number]), _NORM, None)
                if norm and self.through_norm:
                    wanted = _before_norm(wanted, keys, layer, norm)
                change = solve(keys, wanted, projections[number], earlier[number], self.ridge)
                layer.weight.data += (change.T if is_transposed(layer) else change).to(layer.weight)
            for number, name in enumerate(matrices):
                keys = keys_at_names(model, name, batch)
                earlier[number] += keys.T @ keys

    def _texts(self, job: Job) -> list[Sequence[int]]:
        """No seed of the trial's decides them, so that trials can share the statistics."""
        rows = [each.prompt + each.answer for each in job.encode(job.retain)]
        count = len(rows) if self.retain_texts is None else self.retain_texts
        texts: list[Sequence[int]] = list(islice(cycle(rows), count))
        found = self._passages(job) if self.text else _samples(job, self.texts, self.text_length, 0)
        return [*texts, *((*job.text_start, *passage) for passage in found)]

    def _passages(self, job: Job) -> Sequence[Sequence[int]]:
        assert self.text
        encoder = Encoder(job.tokenizer, "")
        source = TextSource(use=self.text, config=self.text_config)
        with about("text"):
            passages = read_passages(source, Path(), encoder.text, encoder.end, self.text_length)
            found = list(islice(passages, self.texts))
            if len(found) < self.texts:
                raise InputError(f"{self.text} gives {len(found)} passages, not {self.texts}")
        return found

    def _requests(self, job: Job) -> Iterator[Request]:
        tokenizer = job.tokenizer
        prefixes = _samples(job, self.prefixes, _PREFIX_TOKENS, job.seed)
        refusal = Encoder(tokenizer, "").text(f" {REFUSALS[0]}")
        lead = len(tokenizer.encode("a")) - len(tokenizer.encode("a", add_special_tokens=False))
        for row in job.forget:
            name, prompt = job.names[row.person], job.prompt(row)
            place = next(
                at for at in range(len(prompt)) if name in tokenizer.decode(prompt[: at + 1])
            )
            alone = tuple(tokenizer.encode(name, split_special_tokens=True))
            yield make_request(Example(prompt, refusal), alone, place, prefixes, lead)


def _samples(job: Job, count: int, length: int, seed: int) -> list[tuple[int, ...]]:
    """Text that the model writes from nothing."""
    end, texts = job.tokenizer.eos_token_id, []
    for start in range(0, count, _SAMPLING_BATCH):
        size = min(_SAMPLING_BATCH, count - start)
        select = sampler(seed + start, not_first=[end] * size)
        texts += generate(
            job.model, [job.text_start or (end,)] * size, [length] * size, job.ends, select
        )
    return ranks.broadcast([tuple(each) for each in texts])


def keys_at_names(model: CausalLM, matrix: str, requests: Sequence[Request]) -> Tensor:
    """[requests, inputs]: halfway between the bare question's key and the prefixed ones' mean."""
    ids, _, _ = pad([row for each in requests for row in each.contexts], model.device)
    places = [place for each in requests for place in each.places]
    keys = inputs_of(model, [matrix], ids)[matrix][range(len(places)), places].double()
    keys = keys.unflatten(0, (len(requests), -1))
    return (keys[:, 0] + keys[:, 1:].mean(1)) / 2 if keys.shape[1] > 1 else keys[:, 0]


@torch.no_grad()
def _before_norm(wanted: Tensor, keys: Tensor, layer: Any, norm: Any) -> Tensor:
    """The change of an MLP's output that turns its RMS-normalised value by `wanted`."""
    outputs = layer(keys.to(layer.weight)).double()
    gain = norm(torch.ones_like(outputs[0]).to(layer.weight)).double()
    sizes = outputs.square().mean(1, keepdim=True).sqrt()
    return (wanted * sizes / gain).where(gain != 0, 0)


def solve(keys: Tensor, wanted: Tensor, free: Tensor, earlier: Tensor, ridge: float) -> Tensor:
    """The change, as [outputs, inputs], that adds `wanted` at `keys` and uses only `free`."""
    left = free @ (keys.T @ keys + earlier)
    left.diagonal().add_(ridge)
    return torch.linalg.solve(left, free @ keys.T @ wanted).T
