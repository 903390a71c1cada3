"""Loads a model that was unlearned elsewhere, whole or as a peft adapter."""

from pathlib import Path

from lacuna.common.errors import InputError, Note, about
from lacuna.common.parallel import Dtype
from lacuna.data.testbed import MODEL, Testbed
from lacuna.distributed import ranks
from lacuna.modeling.models import load_model, meta_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles, Tensors
from lacuna.testbeds.common import adapters, hub
from lacuna.testbeds.common.checkpoints import is_adapter, unwrapped
from lacuna.testbeds.common.model_files import checked_tokenizer, has_tokenizer, stored_dtype


def check_unlearned(folder: Path, testbed: Testbed) -> Dtype:
    """Check that a model is of the testbed's kind, and return the dtype that it is scored in."""
    _check_tokenizer(folder, testbed)
    if is_adapter(folder):
        with about(folder):
            adapters.base_of(folder)
        return "float32"  # rounding a merged adapter would change the model that is served
    dtype = stored_dtype(TensorFiles(plain := unwrapped(folder)))
    _check_shapes(plain, testbed)
    return dtype


def load_unlearned(use: str, testbed: Testbed, note: Note) -> tuple[CausalLM, Dtype]:
    """Return the model, and the dtype that it is scored in."""
    folder, _ = hub.find_model(use, None, Path())
    dtype = check_unlearned(folder, testbed)
    if is_adapter(folder):
        with about(folder):
            model = adapters.merged(folder, _base_of(folder, testbed, note)).to(ranks.device())
    else:
        model = load_model(unwrapped(folder), dtype)
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{folder}: {name} holds NaN or infinite weights")
    return model, dtype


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
    for name in sorted(actual.keys() - wanted.keys() - {"lm_head.weight"}):
        raise InputError(f"{folder}: {name} is no tensor of the testbed's model")


def _check_tokenizer(folder: Path, testbed: Testbed) -> None:
    if has_tokenizer(folder):
        with about(folder):
            vocabulary = checked_tokenizer(folder).get_vocab()
        if not testbed.encoder.tokenizer.get_vocab().items() <= vocabulary.items():
            raise InputError(f"{folder}: its tokenizer is not the testbed's")


def _base_of(adapter: Path, testbed: Testbed, note: Note) -> Path:
    """Return the folder that an adapter names as its base, or else the untouched model's."""
    named = adapters.base_of(adapter)
    if named and Path(named).is_dir():
        _check_shapes(base := unwrapped(Path(named)), testbed)
        return base
    if named and named not in testbed.manifest.sources:
        note(f"the adapter names {named} as its base, and is applied to the untouched model")
    return testbed.path / MODEL
