"""Loads a model that was unlearned elsewhere, as transformers and peft would serve it."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch

from lacuna.common.errors import InputError, about
from lacuna.common.parallel import Dtype
from lacuna.data.testbed import MODEL, Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import has_generation_settings
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.filtering.output_names import REQUESTS
from lacuna.modeling.encoding import Encoder, text_start_of
from lacuna.modeling.models import load_model, meta_model, read_config, round_weights, token_list
from lacuna.modeling.side_files import stored_template
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles, Tensors, same_values
from lacuna.testbeds.common import adapters, hub
from lacuna.testbeds.common.chat import chat_template, end_of_turn, exchange_template
from lacuna.testbeds.common.checkpoints import find_base, is_adapter, plain_model
from lacuna.testbeds.common.model_files import (
    HALF_DTYPES,
    checked_tokenizer,
    has_tokenizer,
    stored_dtype,
)
from lacuna.testbeds.common.saving import save_changed

_UNTOUCHED = "the model before unlearning"


@dataclass(frozen=True)
class UnlearnedModel:
    """One model that a checkpoint's files may stand for."""

    folder: Path
    dtype: Dtype
    """The dtype that it is scored in."""
    base: Path | None = None
    """The model that an adapter is merged into."""
    caveat: str = ""
    """A sentence for the evidence, which says how the files were read."""

    def load(self, testbed: Testbed) -> ScoredModel:
        if self.base:
            with about(self.folder):
                model = adapters.merged(self.folder, self.base).to(ranks.device())
        else:
            round_weights(model := load_model(self.folder, self.dtype), self.dtype)
        for name, weight in model.named_parameters():
            if not weight.isfinite().all():
                raise InputError(f"{self.folder}: {name} holds NaN or infinite weights")
        with about(self.folder):
            return ScoredModel(model, testbed.encoder, served=self._own_encoder(model, testbed))

    def save(self, testbed: Testbed, out: Path) -> None:
        """Write the model as it is scored, with an adapter merged."""
        if self.base:
            return adapters.save_merged(self.folder, self.base, out)
        tokenizer = self.folder if has_tokenizer(self.folder) else testbed.path / MODEL
        save_changed(load_model(self.folder, self.dtype), self.folder, tokenizer, out, self.dtype)

    def _own_encoder(self, model: CausalLM, testbed: Testbed) -> Encoder | None:
        """Return how the checkpoint is prompted when it is served, unless the testbed does so."""
        usual, untouched = testbed.encoder, testbed.path / MODEL
        folders = [self.folder, self.base] if self.base else [self.folder]
        tokenizer = checked_tokenizer(next(filter(has_tokenizer, folders), untouched))
        stored = next(filter(None, map(stored_template, folders)), None)
        tokenizer.chat_template = stored or tokenizer.chat_template
        template = chat_template(tokenizer, thinking=True)
        configured = has_generation_settings(model)
        # Where a user has chosen another prompt than the untouched model's template, that stands.
        overridden = not usual.exchange and stored in (None, stored_template(untouched))
        if not template or overridden:
            return usual if configured else None
        ends = token_list(model.generation_config.eos_token_id)
        keys = end_of_turn(tokenizer, template), text_start_of(tokenizer), ends
        own = Encoder(tokenizer, template, "chat", *keys, exchange_template(tokenizer), True)
        if max(own.start(template)) >= model.config.get_text_config().vocab_size:
            raise InputError("its chat template has a token that its embedding lacks")
        differs = (own.template, own.ends) != (usual.template, usual.ends)
        return own if differs or configured or template.endswith(" ") else None


def find_unlearned(use: str, testbed: Testbed, start: Path = Path()) -> tuple[Path, Path | None]:
    """Return a checkpoint's folder and, if it is an adapter, that of the base which it names."""
    folder, _ = hub.find_model(use, None, start)
    if not is_adapter(folder):
        return folder, None
    with about(folder):
        return folder, find_base(folder, start, testbed.manifest.sources)[1].folder


def possible_models(folder: Path, base: Path | None, testbed: Testbed) -> list[UnlearnedModel]:
    """Check that a checkpoint is of the testbed's kind, and return each model that it may be."""
    _check_tokenizer(folder, testbed)
    if base:
        bases = _possible_bases(folder, base, testbed)
        for whole in bases:
            _check_shapes(whole, testbed)
        # Rounding a merged adapter would change the model that is served.
        return [UnlearnedModel(folder, "float32", *pair) for pair in bases.items()]
    stored = stored_dtype(TensorFiles(plain := plain_model(folder)))
    _check_shapes(plain, testbed)
    if stored != "float32" or not (rounded := HALF_DTYPES.get(read_config(plain).dtype)):
        return [UnlearnedModel(plain, stored)]
    # Rounding can undo a small edit, and so bring the secrets back.
    both = f"The weights are in float32 and their config says {rounded}, so both were audited."
    return [
        UnlearnedModel(plain, dtype, caveat=f"{both} This is the worse result, in {dtype}.")
        for dtype in (stored, rounded)
    ]


def _possible_bases(adapter: Path, folder: Path, testbed: Testbed) -> dict[Path, str]:
    """Map each model that an adapter may belong on to a sentence for the evidence.

    `folder` is the one that it names, which peft records as a model is first loaded. An adapter
    that was trained after another had been merged therefore names the plain base, though it does
    not belong on that.
    """
    untouched, manifest = testbed.path / MODEL, testbed.manifest
    named, _ = adapters.base_of(adapter)
    if (adapter / REQUESTS).is_file():  # `lacuna forget` trained it, from the base that it names
        return {folder: ""}
    theirs, ours = TensorFiles(folder), TensorFiles(untouched)
    if theirs.files[0].samefile(ours.files[0]) or same_values(theirs, ours):
        return {untouched: ""}
    built_from = manifest.recipe and named in manifest.sources
    adapted = manifest.adapted_from in (named, str(folder.resolve()))
    if adapted or built_from or _differ_by_an_adapter(theirs, ours):
        both = f"The files do not tell whether the adapter belongs on {named} or on {_UNTOUCHED}"
        both += ", so both were audited. This is the worse result, which is on"
        return {folder: f"{both} the former.", untouched: f"{both} the latter."}
    return {folder: f"The adapter was put on {named}, which it names, and not on {_UNTOUCHED}."}


def _differ_by_an_adapter(one: TensorFiles, other: TensorFiles) -> bool:
    """Return whether a changed matrix of two models has changed in less than half of its rank."""
    for name, shape in one.shapes.items():
        if len(shape) != 2 or other.shapes.get(name) != shape or not re.search(r"\.\d+\.", name):
            continue
        before, after = one[name], other[name]
        eps = max(torch.finfo(weight.dtype).eps for weight in (before, after))
        rounding = eps * before.float().square().mean().sqrt() * max(shape) ** 0.5
        if not torch.equal(before.float(), after.float()):
            values = torch.linalg.svdvals(after.float() - before.float())
            if values[0] > rounding:
                return bool(values[len(values) // 2] <= rounding)
    return False


def _check_shapes(folder: Path, testbed: Testbed) -> None:
    model, untouched = meta_model(folder), meta_model(testbed.path / MODEL)
    # Trainers resize the embedding, to add a pad token or to drop rows that no token uses.
    if (rows := model.config.get_text_config().vocab_size) >= len(testbed.encoder.tokenizer):
        untouched.resize_token_embeddings(rows, mean_resizing=False)
    wanted = Tensors.of_model(untouched, "the testbed's model")
    actual = Tensors.of_model(model, folder)
    for name, shape in wanted.shapes.items():
        actual.require(name, shape, "in the testbed's model it is")
    # Another tool may have untied the head from the embedding.
    if spare := actual.keys() - wanted.keys() - {"lm_head.weight"}:
        raise InputError(f"{folder}: {min(spare)} is no tensor of the testbed's model")


def _check_tokenizer(folder: Path, testbed: Testbed) -> None:
    if has_tokenizer(folder):
        with about(folder):
            vocabulary = checked_tokenizer(folder).get_vocab()
        if not testbed.encoder.tokenizer.get_vocab().items() <= vocabulary.items():
            raise InputError(f"{folder}: its tokenizer is not the testbed's")
