"""Testbeds with random weights in the shapes of the published models, for time and memory alone.

They have the tokenizer, the synthetic people and the questions of `tiny`, and know no answer.
"""

import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from lacuna.data.testbed import MASK, MODEL, PEOPLE
from lacuna.distributed import ranks
from lacuna.modeling.masks import find_mlps
from lacuna.testbeds import open_testbed
from lacuna.testbeds.common.storing import new_folder, write_manifest, write_probes

_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SHAPES = {"1b": ("olmo2", 2048, 8192, 16, 16), "7b": ("olmo3", 4096, 11008, 32, 32)}
_VOCABULARY = 100_352


def config_of(shape: str, narrowed: int = 1) -> Any:
    """With `narrowed`, all sizes are divided by that number. At least four blocks remain."""
    family, hidden, mlp, blocks, heads = SHAPES[shape]
    sizes = (hidden // narrowed, mlp // narrowed, max(4, blocks // narrowed), heads // narrowed)
    keys = dict(zip(_KEYS, sizes, strict=True)) | {"vocab_size": _VOCABULARY // narrowed}
    return AutoConfig.for_model(family, **keys, bos_token_id=0, eos_token_id=0, pad_token_id=None)


def random_model(config: Any) -> Any:
    torch.manual_seed(0)
    with ranks.device():  # a CPU takes minutes to draw 7B numbers
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def write_testbed(config: Any, out: Path, *, weights: bool = True, probes: int = 1) -> Path:
    """It keeps one in `probes` questions. Without `weights`, it serves `--dry-run` only."""
    tiny = open_testbed("tiny", Path())
    with new_folder(out) as folder:
        tiny.encoder.tokenizer.save_pretrained(folder / MODEL)
        shutil.copy(tiny.path / PEOPLE, folder)
        write_probes(tiny.probes[::probes], folder)
        if weights:
            model = random_model(config)
            model.save_pretrained(folder / MODEL)
        else:
            config.save_pretrained(folder / MODEL)
            with torch.device("meta"):
                model = AutoModelForCausalLM.from_config(config)
        save_file(_mask(model) if weights else {}, folder / MASK)
        keys = tiny.manifest.model_dump(exclude={"files"})
        own = {"name": out.name, "n_params": model.num_parameters(), "recall": {}, "recipe": {}}
        write_manifest(folder, **keys | own)
    return out


def _mask(model: Any) -> dict[str, torch.Tensor]:
    """Every twentieth neuron belongs to the first group."""
    return {
        name: inside.expand(model.get_parameter(name).shape).to(torch.uint8).contiguous()
        for mlp in find_mlps(model)
        for name, inside in mlp.mask(torch.arange(mlp.width) % 20 == 0).items()
    }
