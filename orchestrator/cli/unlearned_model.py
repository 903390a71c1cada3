"""Loads what `--model` names: a whole model or a peft adapter, in a folder or on the Hub."""

import warnings
from pathlib import Path

from safetensors import SafetensorError

from lacuna.common.errors import InputError, Note, about, describe
from lacuna.data.testbed import MODEL, Testbed
from lacuna.distributed import ranks
from lacuna.modeling.models import Dtype, load_model, meta_model, read_model
from lacuna.modeling.types import CausalLM
from lacuna.modeling.weight_files import TensorFiles, Tensors
from testbeds.common import hub
from testbeds.common.model_files import checked_tokenizer, stored_dtype


def load_unlearned(use: str, testbed: Testbed, note: Note) -> tuple[CausalLM, Dtype]:
    """Return the model, which must be of the testbed's kind, and the dtype that it is scored in."""
    folder, _ = hub.find_model(use, None, Path())
    _check_tokenizer(folder, testbed)
    dtype: Dtype = "float32"  # rounding a merged adapter would change the model that is served
    if (folder / hub.ADAPTER_CONFIG).exists():
        with about(folder):
            model = _with_adapter(folder, testbed, note).to(ranks.device())
    else:
        dtype = stored_dtype(TensorFiles(folder))
        _check_shapes(folder, testbed)
        model = load_model(folder, dtype)
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{folder}: {name} holds NaN or infinite weights")
    return model, dtype


def _check_shapes(folder: Path, testbed: Testbed) -> None:
    wanted = Tensors.of_model(meta_model(testbed.path / MODEL), "the testbed's model")
    actual = Tensors.of_model(meta_model(folder), folder)
    for name, shape in wanted.shapes.items():
        actual.require(name, shape, "in the testbed's model it is")
    # Another tool may have untied the head from the embedding.
    for name in sorted(actual.keys() - wanted.keys() - {"lm_head.weight"}):
        raise InputError(f"{folder}: {name} is no tensor of the testbed's model")


def _check_tokenizer(folder: Path, testbed: Testbed) -> None:
    if (folder / "tokenizer.json").exists() or (folder / "vocab.json").exists():
        with about(folder):
            vocabulary = checked_tokenizer(folder).get_vocab()
        if not testbed.encoder.tokenizer.get_vocab().items() <= vocabulary.items():
            raise InputError(f"{folder}: its tokenizer is not the testbed's")


def _with_adapter(folder: Path, testbed: Testbed, note: Note) -> CausalLM:
    """Merge an adapter into the folder that it names as its base, or else the untouched model."""
    from peft import PeftConfig, PeftModel  # slow to import

    if (folder / "config.json").exists() and any(folder.glob("model*.safetensors")):
        raise InputError("holds both a whole model and an adapter; keep one of them")
    if not any(folder.glob("adapter_model.*")):
        raise InputError("has no adapter_model.safetensors")
    try:
        config = PeftConfig.from_pretrained(str(folder))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{hub.ADAPTER_CONFIG}: {describe(error)}") from None
    if config.is_prompt_learning:
        raise InputError("is a learnt prompt, and only an adapter that merges can be scored")
    named, base = config.base_model_name_or_path, testbed.path / MODEL
    if named and Path(named).is_dir():
        _check_shapes(base := Path(named), testbed)
    elif named and named not in testbed.manifest.sources:
        note(f"the adapter names {named} as its base, and is applied to the untouched model")
    model = read_model(base, "float32")
    try:
        with warnings.catch_warnings():
            # peft only warns of these, and would leave the base model as it is.
            warnings.filterwarnings("error", ".*missing adapter keys")
            adapted = PeftModel.from_pretrained(model, str(folder), torch_device="cpu")
        return adapted.merge_and_unload().requires_grad_().eval()
    except (AttributeError, RuntimeError, SafetensorError, UserWarning, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"the adapter cannot be merged into {base}: {cause}") from None
