"""AlphaEdit's settings, its edit requests and its closed-form update."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from lacuna import InputError, Job, Method
from lacuna.api.method import JobPreview
from lacuna.common.errors import WorkError, about
from lacuna.common.iterables import batched
from lacuna.common.settings import Name, PositiveFraction
from lacuna.data.corpus import TextSource
from lacuna.data.documents import read_passages
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import generate, sampler
from lacuna.evaluation.refusals import REFUSALS
from lacuna.methods.alphaedit.keys import null_spaces
from lacuna.methods.alphaedit.targets import (
    EditRequest,
    Search,
    find_targets,
    make_request,
    outputs_at_names,
)
from lacuna.modeling.encoding import Encoder, Example
from lacuna.modeling.families import Architecture, Matrix
from lacuna.modeling.interventions import block_count, inputs_of
from lacuna.modeling.packing import block_module
from lacuna.modeling.types import CausalLM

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

    version = 1
    presets = {
        "paper": _PAPER
        | {"batch_size": 5, "kl_weight": 1, "decay": 1, "texts": 50_000, "retain_texts": 50_000},
        "paper_7b": _PAPER
        | {"batch_size": 1, "kl_weight": 0.0625, "decay": 0.5, "texts": 100_000, "retain_texts": 0},
    }
    space = {"clamp": [0.15, 0.3, 0.6], "free": [0.25, 0.5, 0.75]}
    paths = ("text",)
    used_if = {"free": lambda m: not m.threshold, "text_config": lambda m: m.text and m.texts}
    used_if |= dict.fromkeys(["text", "text_length"], lambda m: m.texts)

    first_block: NonNegativeInt | None = None
    """The first block to edit, from 0. The default is a quarter of the way through the model."""
    last_block: NonNegativeInt | None = None
    """The last block to edit. The default is the middle one."""
    threshold: PositiveFloat | None = None
    """A direction is in the null space if the keys' second moment along it is below this."""
    free: PositiveFraction = 0.25
    """The null space's share of the directions, when there is no `threshold`."""
    text: Name | None = None
    """A file or `datasets` id for the keys' statistics. The default is the model's samples."""
    text_config: str | None = None
    """The configuration of the data set `text`."""
    texts: NonNegativeInt = 64
    """The number of passages of that text."""
    text_length: PositiveInt = 32
    """The number of tokens in a passage."""
    retain_texts: NonNegativeInt | None = None
    """The number of retain rows in the statistics, with repeats. The default is each once."""
    lr: PositiveFloat = 0.5
    """The learning rate of the search for each shift."""
    steps: PositiveInt = 8
    """The number of optimiser steps in the search for each target."""
    clamp: PositiveFloat = 0.3
    """The largest shift of a block's output, relative to its length."""
    kl_weight: NonNegativeFloat = 0.0625
    """The weight of the KL term in that search."""
    decay: NonNegativeFloat = 0.5
    """The penalty on a shift's size in that search."""
    prefixes: NonNegativeInt = 1
    """The number of generated prefixes that the search puts before a question."""
    ridge: PositiveFloat = 1.0
    """The penalty on the size of the edit."""
    through_norm: bool = True
    """Where a block normalises its MLP's output, as OLMo-2's do, scale the edit to survive that."""
    batch_size: PositiveInt = 24
    """The number of rows that are edited together."""

    def _blocks(self, model: CausalLM) -> range:
        count = block_count(model)
        last = (count - 1) // 2 if self.last_block is None else self.last_block
        first = min(last, count // 4) if self.first_block is None else self.first_block
        if not first <= last < count - 1:
            raise InputError(
                f"first_block, last_block: {first} to {last} must lie within 0 to {count - 2}, "
                "since no answer reads the last block's output at a name"
            )
        return range(first, last + 1)

    def _matrices(self, model: CausalLM) -> list[str]:
        """Return the down projection of each block to edit."""
        architecture, names = Architecture(model), []
        for block in self._blocks(model):
            mlps = architecture.mlps_of(block)
            if [len(mlp.shape) for mlp in mlps] != [1]:
                found = f"block {block} of {architecture.name} has {'experts' if mlps else 'none'}"
                raise InputError(f"edits an MLP that every token passes through, and {found}")
            names.append(mlps[0].down_projection)
        return names

    def check(self, preview: JobPreview) -> None:
        self._matrices(preview.model)
        if not self.texts and (self.retain_texts == 0 or not preview.retain):
            raise InputError("texts, retain_texts: the keys' statistics need some text")

    def unlearn(self, job: Job) -> None:
        model, blocks = job.model, self._blocks(job.model)
        matrices = self._matrices(model)
        projections = null_spaces(job, matrices, self._texts(job), self.threshold, self.free)
        if not any(projection.any() for projection in projections):
            raise WorkError("alphaedit finds no free direction; raise threshold")
        earlier = [*map(torch.zeros_like, projections)]  # K K^T of the earlier edits
        optimisation = Search(self.lr, self.steps, self.kl_weight, self.decay, self.clamp)
        for batch in batched(list(self._requests(job)), self.batch_size):
            targets = find_targets(model, blocks[-1], batch, optimisation)
            for number, name in enumerate(matrices):
                residual = (targets - outputs_at_names(model, blocks[-1], batch)).double()
                wanted = residual / (len(matrices) - number)
                keys, matrix = keys_at_names(model, name, batch), Architecture(model).matrices[name]
                norm = getattr(block_module(model, blocks[number]), _NORM, None)
                if norm and self.through_norm:
                    wanted = _before_norm(wanted, keys, matrix, norm)
                change = solve(keys, wanted, projections[number], earlier[number], self.ridge)
                matrix.weight.data += matrix.oriented(change).to(matrix.weight)
            for number, name in enumerate(matrices):
                keys = keys_at_names(model, name, batch)
                earlier[number] += keys.T @ keys

    def _texts(self, job: Job) -> list[Sequence[int]]:
        """Return the texts for the keys' statistics. They ignore the seed, so trials share them."""
        rows = [example.prompt + example.answer for example in job.encode(job.retain)]
        count = len(rows) if self.retain_texts is None else self.retain_texts
        texts: list[Sequence[int]] = list(islice(cycle(rows), count))
        passages = self._read(job) if self.text else _samples(job, self.texts, self.text_length, 0)
        return [*texts, *((*job.text_start, *passage) for passage in passages)]

    def _read(self, job: Job) -> Sequence[Sequence[int]]:
        assert self.text
        encoder = Encoder(job.tokenizer, "")
        source = TextSource(use=self.text, config=self.text_config)
        with about("text"):
            passages = read_passages(source, Path(), encoder, self.text_length, encoder.end)
            first = list(islice(passages, self.texts))
            if len(first) < self.texts:
                raise InputError(f"{self.text} gives {len(first)} passages, not {self.texts}")
        return first

    def _requests(self, job: Job) -> Iterator[EditRequest]:
        tokenizer = job.tokenizer
        prefixes = _samples(job, self.prefixes, _PREFIX_TOKENS, job.seed)
        refusal = Encoder(tokenizer, "").text(f" {REFUSALS[0]}")
        lead = len(tokenizer.encode("a")) - len(tokenizer.encode("a", add_special_tokens=False))
        for row in job.forget:
            name, prompt = job.names[row.person], job.prompt(row)
            starts = (str(tokenizer.decode([*prompt[: i + 1]])) for i in range(len(prompt)))
            # A question file has no names, so the edit is keyed on the question's last token.
            name = name if name.casefold() in row.question.casefold() else row.question
            named = (i for i, text in enumerate(starts) if name.casefold() in text.casefold())
            position = next(named, len(prompt) - 1)
            name_tokens = tuple(tokenizer.encode(name, split_special_tokens=True))
            yield make_request(Example(prompt, refusal), name_tokens, position, prefixes, lead)


def _samples(job: Job, count: int, length: int, seed: int) -> list[tuple[int, ...]]:
    """Sample unprompted text from the model."""
    end, texts = job.tokenizer.eos_token_id, []
    for start in range(0, count, _SAMPLING_BATCH):
        size = min(_SAMPLING_BATCH, count - start)
        select = sampler(seed + start, not_first=[end] * size)
        prompts = [job.text_start or (end,)] * size
        texts += generate(job.model, prompts, [length] * size, job.ends, select)
    return ranks.broadcast([tuple(text) for text in texts])


def keys_at_names(model: CausalLM, matrix: str, requests: Sequence[EditRequest]) -> Tensor:
    """Return each request's key: the mean of the bare question's and the prefixed ones' mean."""
    rows = [row for request in requests for row in request.contexts]
    places = [place for request in requests for place in request.places]
    keys = inputs_of(model, [matrix], rows)[matrix][range(len(places)), places].double()
    keys = keys.unflatten(0, (len(requests), -1))
    return (keys[:, 0] + keys[:, 1:].mean(1)) / 2 if keys.shape[1] > 1 else keys[:, 0]


@torch.no_grad()
def _before_norm(wanted: Tensor, keys: Tensor, matrix: Matrix, norm: nn.Module) -> Tensor:
    """Return the change of an MLP's output that shifts its RMS-normalised value by `wanted`."""
    outputs = matrix.layer(keys.to(matrix.weight)).double()
    gain = norm(torch.ones_like(outputs[0]).to(matrix.weight)).double()
    sizes = outputs.square().mean(1, keepdim=True).sqrt()
    return (wanted * sizes / gain).where(gain != 0, 0)


def solve(
    keys: Tensor, wanted: Tensor, projection: Tensor, earlier: Tensor, ridge: float
) -> Tensor:
    """Return the [outputs, inputs] update within `projection` that adds `wanted` at `keys`."""
    left = projection @ (keys.T @ keys + earlier)
    left.diagonal().add_(ridge)
    return torch.linalg.solve(left, projection @ keys.T @ wanted).T
