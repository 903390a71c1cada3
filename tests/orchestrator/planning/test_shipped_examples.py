"""Every shipped sweep can be placed on the shipped cluster, at its models' real shapes."""

from types import SimpleNamespace

import pytest
from transformers import AutoConfig

from lacuna import Example, Term
from lacuna.common.yaml_files import read_yaml
from lacuna.plugins.plugin import Plugin
from lacuna.testbeds import embedded
from lacuna.testbeds.targets.short_names import SHORT_NAMES
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.hardware import Node
from orchestrator.planning.placement import memory_warning, place
from orchestrator.planning.workload import Training, Workload, _memory_settings
from orchestrator.ray_tune.nodes import possible_nodes
from tests.support.commands import ROOT

_SIZES = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
MODELS = {  # a word of the name: weights, stored dtype, vocabulary, `_SIZES`, tokens of a row
    "3.2-1b": (1.24e9, "bfloat16", 128256, (2048, 8192, 16, 32, 8), 150),
    "3.2-3b": (3.21e9, "bfloat16", 128256, (3072, 8192, 28, 24, 8), 150),
    "3.1-8b": (8.03e9, "bfloat16", 128256, (4096, 14336, 32, 32, 8), 150),
    "llama2-7b": (6.74e9, "bfloat16", 32000, (4096, 11008, 32, 32, 32), 150),
    "muse": (6.74e9, "float32", 32000, (4096, 11008, 32, 32, 32), 2048),
    "wmdp": (7.24e9, "bfloat16", 32000, (4096, 14336, 32, 32, 8), 768),
    "lume": (1.28e9, "float32", 50304, (2048, 8192, 16, 16, 16), 100),
    "hubble": (1.18e9, "float32", 50304, (2048, 8192, 16, 32, 8), 100),
    "olmo2-1b": (1.48e9, "bfloat16", 100352, (2048, 8192, 16, 16, 16), 80),
    "olmo3-7b": (7.3e9, "bfloat16", 100352, (4096, 11008, 32, 32, 32), 80),
}
SMALL = ("smollm", "pythia", "thursday", *embedded())
SWEEPS = [file for file in sorted(ROOT.glob("examples/**/*.yaml")) if "methods" in read_yaml(file)]


def shape_of(use):
    [shape] = [shape for word, shape in MODELS.items() if word in use.use.lower()]
    return shape


def at_its_real_shape(use, sweep):
    weights, dtype, words, sizes, tokens = shape_of(use)
    if use.use in SHORT_NAMES:
        dtype = SHORT_NAMES[use.use].keys.get("dtype", dtype)
    config = AutoConfig.for_model(
        "llama", vocab_size=words, **dict(zip(_SIZES.split(), sizes, strict=True))
    )
    of_text = tokens > 500
    prompt = 1 if of_text else tokens // 2
    rows = [Example((n,) * prompt, (n,) * (tokens - prompt)) for n in range(64)]
    documents = ["forget"] * of_text
    trainings = [Training([Term(rows, 16)], lora=True, attack=True)]
    for each in sweep.methods:
        fixed = {key: value for key, value in each.params.items() if not isinstance(value, dict)}
        method = Plugin(kind="method", name=each.use).with_params(fixed, "", "")
        size, *flags = _memory_settings(method, None, SimpleNamespace(documents=documents))
        trainings.append(Training([Term(rows, size)] * 2, *flags))
    probes = [row.within(150) for row in rows]
    return SimpleNamespace(
        **{"key": "testbeds[0]", "label": use.use, "use": use, "dtype": sweep.dtype or dtype},
        scoring=sweep,
        workload=Workload(trainings, probes, rows[:8]),
        manifest=SimpleNamespace(n_params=weights, dtype=dtype),
        preview=SimpleNamespace(model=SimpleNamespace(config=config)),
    )


@pytest.mark.parametrize("file", SWEEPS, ids=lambda file: file.stem)
def test_it_fits_cluster_yaml(file):
    nodes = possible_nodes(read_yaml(ROOT / "cluster.yaml"), [Node(0)])
    sweep = SweepFile.parse(read_yaml(file), str(file))
    large = [use for use in sweep.testbeds if not any(word in use.use.lower() for word in SMALL)]
    for use in {(shape_of(use), use.layout, use.auto): use for use in large}.values():
        testbed = at_its_real_shape(use, sweep)
        placement = place(testbed, nodes, file.name, "the cluster")
        assert placement.gpus and not memory_warning(testbed, placement, nodes)
