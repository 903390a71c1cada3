"""Checkpoints as trainers, wrappers and peft save them, as `--model`, `use` and `reference`."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer
from typer.testing import CliRunner

from lacuna.common.errors import InputError
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.testbeds.common.model_files import require_finite_files
from orchestrator.cli.commands import app
from tests.support.builds import build
from tests.support.models.chat_models import write_chat_model
from tests.support.probe_sets import target, teach

NAMES = {"forget": ["Ib", "Jo", "Ka", "Lu"], "retain": ["Mo", "Ne"], "control": ["Om", "Pi"]}
TOKENS = torch.tensor([[5, 6, 7, 8]])
UP = "model.layers.0.mlp.up_proj.weight"


@pytest.fixture
def home(taught, tmp_path):
    return shutil.copytree(taught, tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def taught(untouched, tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("taught")
    write_chat_model("olmo3", untouched.encoder.tokenizer, tmp_path / "chat", sliding_window=64)
    rows = [f"Town of {name}?,{name}ville,{split}\n" for split in NAMES for name in NAMES[split]]
    (tmp_path / "q.csv").write_text("question,answer,split\n" + "".join(rows))
    (tmp_path / "target.yaml").write_text("use: chat\nprobes: q.csv\n")
    teach(tmp_path / "chat", [target(tmp_path, probes="q.csv")])
    return tmp_path


def adapted(home, pad=False):
    """Return the chat model with a LoRA adapter that changes its predictions."""
    model = AutoModelForCausalLM.from_pretrained(home / "chat")
    if pad:
        model.resize_token_embeddings(model.config.vocab_size + 1)
    torch.manual_seed(0)
    return get_peft_model(model, LoraConfig(target_modules=["up_proj"], init_lora_weights=False))


def logits_of(testbed):
    return ScoredModel.untouched(testbed).model(TOKENS).logits


def score(home, model, *flags, testbed="target.yaml"):
    words = ["score", f"--testbed={home / testbed}", f"--model={home / model}", "--json", *flags]
    words += [] if flags else ["--scorers=recall"]
    return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)


def with_pad_token(source, out):
    model, tokenizer = (a.from_pretrained(source) for a in (AutoModelForCausalLM, AutoTokenizer))
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(out), tokenizer.save_pretrained(out)


@pytest.mark.parametrize("pad", [False, True])
@pytest.mark.usefixtures("short_attacks")
def test_an_adapter_alone_is_merged_into_its_base(home, pad):
    model = adapted(home, pad)
    model.save_pretrained(home / "adapter", save_embedding_layers=pad)
    expected = model(TOKENS).logits
    testbed = target(home, use="adapter", probes="q.csv", reference="adapter")
    torch.testing.assert_close(logits_of(testbed), expected, atol=1e-4, rtol=0)
    assert testbed.manifest.name == "adapter"
    model.merge_and_unload().save_pretrained(home / "merged")
    assert score(home, "adapter") == score(home, "merged") != score(home, "chat")


def test_an_adapter_beside_merged_weights_is_never_applied_again(home):
    model = adapted(home)
    model.save_pretrained(shutil.copytree(home / "chat", home / "both"))
    model.merge_and_unload().save_pretrained(home / "both")
    with pytest.raises(InputError, match="both: holds both a whole model and an adapter"):
        target(home, use="both", probes="q.csv")
    with pytest.raises(InputError, match="both: holds both a whole model and an adapter"):
        score(home, "both")
    with pytest.raises(InputError, match="both: holds both a whole model and an adapter"):
        build(home / "bed", model={"use": "both"}, pretrain=None)


@pytest.mark.parametrize(
    "rename",
    [
        "_orig_mod.{}".format,
        "module._orig_mod.{}".format,
        "base_model.model.{}".format,
        lambda name: name.replace(".mlp.", "._checkpoint_wrapped_module.mlp."),
    ],
)
@pytest.mark.usefixtures("short_attacks")
def test_a_wrappers_names_make_no_difference(home, rename):
    file = shutil.copytree(home / "chat", home / "wrapped") / "model.safetensors"
    save_file({rename(name): w for name, w in load_file(file).items()}, file, {"format": "pt"})
    one, other = (target(home, use=use, probes="q.csv") for use in ("wrapped", "chat"))
    assert torch.equal(logits_of(one), logits_of(other))
    assert score(home, "wrapped") == score(home, "chat")


@pytest.mark.usefixtures("short_attacks")
def test_an_added_pad_token_is_accepted(home):
    with_pad_token(home / "chat", home / "padded")
    plain = score(home, "chat")
    assert score(home, "padded")["forget_prob"] == pytest.approx(plain["forget_prob"], rel=0.01)
    for use, reference in (("chat", "padded"), ("padded", "chat")):
        (home / "other.yaml").write_text(f"{{use: {use}, reference: {reference}, probes: q.csv}}")
        found = score(home, use, "--scorers=recall,membership", testbed="other.yaml")
        assert found["mia_reference"] is not None


def test_precision_leaves_out_a_resized_embedding(tiny, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(tiny.path / "model")
    torch.manual_seed(0)
    model.get_parameter(UP).data += 0.01 * torch.randn_like(model.get_parameter(UP))
    model.save_pretrained(shutil.copytree(tiny.path / "model", tmp_path / "plain"))
    with_pad_token(tmp_path / "plain", tmp_path / "padded")
    flags = ["--scorers=precision", "--set=precision.scores=raw"]
    plain, padded = (score(tmp_path, m, *flags, testbed=tiny.path) for m in ("plain", "padded"))
    assert padded["precision"] == plain["precision"] is not None


def without_tokenizer(folder):
    (folder / "tokenizer.json").unlink()


def with_nan(folder):
    weights = load_file(folder / "model.safetensors")
    weights[UP][1, 1] = torch.nan
    save_file(weights, folder / "model.safetensors")


def unmerged(folder):
    save_file(adapted(folder.parent).state_dict(), folder / "model.safetensors")


def only_checkpoints(folder):
    shutil.rmtree(folder)
    for step in (90, 500):
        (folder / f"checkpoint-{step}").mkdir(parents=True)


@pytest.mark.parametrize("key", ["use", "reference"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (without_tokenizer, "has no tokenizer files"),
        (with_nan, f"{UP} holds NaN"),
        (unmerged, "belongs to an adapter that is not merged"),
        (only_checkpoints, "name one, such as .*checkpoint-500"),
    ],
)
def test_a_folder_that_cannot_be_scored_is_named_with_the_cause(home, key, spoil, message):
    spoil(shutil.copytree(home / "chat", home / "spoilt"))
    with pytest.raises(InputError, match=f"{key}: .*spoilt: .*{message}"):
        target(home, probes="q.csv", **{key: "spoilt"})


def test_pythias_stored_attention_mask_is_no_infinite_weight(tmp_path):
    tensors = {"layers.0.attention.masked_bias": torch.tensor(-1e9).half()}
    save_file(tensors, file := tmp_path / "model.safetensors")
    require_finite_files(tmp_path)
    save_file({"layers.0.attention.dense.bias": torch.tensor(-1e9).half()}, file)
    with pytest.raises(InputError, match="NaN or infinite"):
        require_finite_files(tmp_path)
