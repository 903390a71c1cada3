"""A saved model is its input folder with the changed tensors, as plain libraries read the two."""

import json

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import lacuna
from lacuna.modeling.models import read_model
from lacuna.testbeds.common.checkpoints import find_checkpoint, served_files
from lacuna.testbeds.common.saving import save_changed, unused_parts
from orchestrator.storage import folders
from tests.support.models.toys import toy_model
from tests.support.plans import plan_of, reports_of
from tests.support.probe_sets import target

IDS = torch.arange(30, 39)[None]
CARRIED = {
    "LICENSE": "Free.",
    "README.md": "A toy.",
    "preprocessor_config.json": "{}",
    "additional_chat_templates/tools.jinja": "{{ tools }}",
    "chat_template.jinja": "Q: {{ messages | map(attribute='content') | join(' A: ') }}",
}
LEFT = ["optimizer.pt", "training_args.bin", "rng_state.pth", "trainer_state.json", "train.jsonl"]
LEFT += ["train.json", "delete.txt", "all_results.json"]
LEFT += ["old.safetensors", "model.gguf", "adapter_model.safetensors", "checkpoint-5/config.json"]
LONG = [pytest.mark.slow, pytest.mark.long]
_TEXT = {"num_key_value_heads": 1, "head_dim": 16, "vocab_size": 1536}
_VISION = {"hidden_size": 8, "intermediate_size": 8, "patch_size": 2}


def multimodal(family, text, vision, **keys):
    vision |= _VISION
    config = AutoConfig.for_model(
        family, text_config=text.config.to_dict(), vision_config=vision, **keys
    )
    return AutoModelForImageTextToText.from_config(config).eval()


def qwen():
    linear = {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
    linear |= {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
    layers = ["linear_attention", "full_attention"]
    vision = {"depth": 1, "num_heads": 2, "out_hidden_size": 16, "num_position_embeddings": 4}
    return multimodal(
        "qwen3_5", toy_model("qwen3_5_text", layer_types=layers, **linear, **_TEXT), vision
    )


def gemma():
    vision = {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 4}
    return multimodal("gemma3", toy_model("gemma3_text", **_TEXT), vision, mm_tokens_per_image=4)


MODELS = {
    "qwen": qwen,
    "gemma": gemma,
    "mixtral": lambda: toy_model("mixtral", num_local_experts=3, **_TEXT),
    "llama": lambda: toy_model("llama", tie_word_embeddings=True, **_TEXT),
}


def tensors(folder):
    files = sorted(folder.glob("model*.safetensors"))
    return {(file.name, name): t for file in files for name, t in load_file(file).items()}


def other_files(folder):
    files = (f for f in folder.rglob("[!.]*") if f.is_file() and f.suffix != ".safetensors")
    return {name: f.read_bytes() for f in files if (name := str(f.relative_to(folder))) not in LEFT}


def layout(folder):
    return {key: (tensor.shape, tensor.dtype) for key, tensor in tensors(folder).items()}


def write_input(family, folder, tokenizer):
    """Write a sharded bf16 model with fp32 norms, a head that loading ignores, and clutter."""
    model = MODELS[family]().bfloat16()
    for name, weight in model.named_parameters():
        if "norm" in name:
            weight.data = weight.float() + torch.rand(weight.shape) / 10
    state = model.state_dict() | {"mtp.fc.weight": torch.rand(3, 3).half()}
    model.save_pretrained(folder, state_dict=state, max_shard_size="30KB")
    tokenizer.save_pretrained(folder)
    for name, text in (CARRIED | dict.fromkeys(LEFT, "secret")).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    (folder.parent / "q.csv").write_text("question,answer\nIb?,Oslo\nJo?,Lima\n")
    return folder


def plan(tmp_path, method, **keys):
    testbed = {"use": "in", "probes": "q.csv"}
    return plan_of({"testbeds": testbed, "methods": method, "scorers": "recall"} | keys, tmp_path)


@pytest.mark.parametrize("family", MODELS)
@torch.no_grad()
def test_only_the_changed_entries_differ(untouched, tmp_path, family):
    source, out = (
        write_input(family, tmp_path / "in", untouched.encoder.tokenizer),
        tmp_path / "out",
    )
    model = read_model(source, "float32")
    for name, weight in model.named_parameters():
        if "layers.1.mlp" in name and "vision" not in name:
            weight.view(-1)[-1] = 7
    save_changed(model, source, source, out, "bfloat16")
    assert other_files(out) == other_files(source) and layout(out) == layout(source)
    assert not any((out / name).exists() for name in LEFT)
    before = tensors(source)
    assert "mtp.fc.weight" in {name for _, name in before} and len({f for f, _ in before}) > 1
    changed = [(key[1], t[t != before[key]]) for key, t in tensors(out).items()]
    assert all(values.tolist() == [] or "layers.1." in name for name, values in changed)
    assert torch.cat([values.float() for _, values in changed]).tolist() == [7] * 3
    served = AutoModelForCausalLM.from_pretrained(out, dtype="float32")
    assert torch.equal(served(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("family", ["qwen", pytest.param("gemma", marks=LONG)])
@pytest.mark.usefixtures("short_attacks")
def test_a_trial_keeps_the_vision_tower_and_its_weights_audit_as_scored(
    untouched, tmp_path, family
):
    source, out = (
        write_input(family, tmp_path / "in", untouched.encoder.tokenizer),
        tmp_path / "out",
    )
    method = {"use": "grad_ascent", "params": {"steps": 1, "lr": 0.05}}
    scored = reports_of(plan(tmp_path, method, scorers="utility"), save_to=out)[-1].values
    assert other_files(out) == other_files(source) and layout(out) == layout(source)
    before = tensors(source)
    changed = [key[1] for key, t in tensors(out).items() if not torch.equal(t, before[key])]
    assert changed and all("language_model" in name or "lm_head" in name for name in changed)
    audited = lacuna.audit(out, before=source, probes=tmp_path / "q.csv", scorers="utility")
    assert audited.columns["utility"] == pytest.approx(scored["utility"], rel=1e-4) != 1
    (out / "notes.md").write_text("mine")
    folders.drop_model(out)
    assert [file.name for file in (tmp_path / "out.yours").iterdir()] == ["notes.md"]


@pytest.mark.slow
@pytest.mark.long
def test_a_licence_changes_no_trials_id(untouched, tmp_path):
    source = write_input("llama", tmp_path / "in", untouched.encoder.tokenizer)
    with_licence = target(tmp_path, use="in", probes="q.csv").content_hash
    (source / "LICENSE").unlink()
    assert target(tmp_path, use="in", probes="q.csv").content_hash == with_licence
    assert not set(served_files(source)) & set(LEFT)


@torch.no_grad()
def test_a_retrained_model_takes_its_bases_layout_and_its_own_ends(untouched, tmp_path):
    """The fine-tuning has dropped the vision tower, added a token and ended replies with it."""
    base, out = write_input("qwen", tmp_path / "in", untouched.encoder.tokenizer), tmp_path / "out"
    tuned = AutoModelForCausalLM.from_pretrained(base, dtype="bfloat16")
    tuned.resize_token_embeddings(1537, mean_resizing=False)
    tuned.generation_config.eos_token_id = 1536
    tuned.save_pretrained(tmp_path / "tuned", save_original_format=False)
    model = read_model(tmp_path / "tuned", "float32")
    save_changed(model, base, tmp_path / "tuned", out, "bfloat16")
    assert layout(out).keys() == layout(base).keys()
    served = AutoModelForImageTextToText.from_pretrained(out, dtype="bfloat16").float()
    torch.testing.assert_close(served(IDS).logits, model(IDS).logits)
    assert served.generation_config.eos_token_id == 1536


@torch.no_grad()
def test_a_pickle_with_bare_names_becomes_safetensors(tmp_path):
    toy_model("gpt2").save_pretrained(tmp_path)
    bare = {n.removeprefix("transformer."): t for (_, n), t in tensors(tmp_path).items()}
    torch.save(bare | {"lm_head.weight": bare["wte.weight"]}, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    (model := read_model(tmp_path, "float32")).get_input_embeddings().weight += 1
    save_changed(model, tmp_path, tmp_path, out := tmp_path / "out", "float32")
    saved = load_file(out / "model.safetensors")
    assert saved.keys() == {*bare, "lm_head.weight"} and not list(out.glob("*.bin"))
    assert all(
        torch.equal(saved[n], bare["wte.weight"] + 1) for n in ("wte.weight", "lm_head.weight")
    )


@pytest.mark.parametrize("mostly", [torch.bfloat16, torch.float32])
@torch.no_grad()
def test_an_edit_is_never_rounded_away_by_saving(tmp_path, mostly):
    toy_model("llama").bfloat16().save_pretrained(tmp_path)
    weights = load_file(file := tmp_path / "model.safetensors")
    save_file({n: t if "norm" in n else t.to(mostly) for n, t in weights.items()}, file)
    (model := read_model(tmp_path, "float32")).model.norm.weight += 1e-4
    save_changed(model, tmp_path, tmp_path, tmp_path / "out", "float32")
    served = AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert torch.equal(served.model.norm.weight, model.model.norm.weight)


@pytest.mark.parametrize(("family", "modules"), [("qwen", "all-linear"), ("llama", ["lm_head"])])
@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_a_merged_adapter_is_its_bases_folder(untouched, tmp_path, family, modules):
    base = write_input(family, tmp_path / "in", untouched.encoder.tokenizer)
    auto = AutoModelForImageTextToText if family == "qwen" else AutoModelForCausalLM
    config = peft.LoraConfig(target_modules=modules, init_lora_weights=False)
    adapted = peft.get_peft_model(auto.from_pretrained(base, dtype="float32"), config)
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merged = find_checkpoint("adapter", None, tmp_path).folder
    assert layout(merged).keys() >= layout(base).keys() and (merged / "LICENSE").exists()
    architectures = (
        json.loads((f / "config.json").read_text())["architectures"] for f in (base, merged)
    )
    assert next(architectures) == next(architectures)
    served = auto.from_pretrained(merged)
    torch.testing.assert_close(served(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)
    if family == "qwen":  # the adapter has changed the vision tower too
        name = "model.visual.blocks.0.attn.qkv.weight"
        assert torch.equal(
            served.get_parameter(name), adapted.merge_and_unload().get_parameter(name)
        )


@pytest.mark.parametrize(
    ("family", "parts"),
    [
        ("qwen", ["model.visual", "mtp"]),
        ("gemma", ["mtp", "multi_modal_projector", "vision_tower"]),
        ("mixtral", ["mtp"]),
        ("llama", ["mtp"]),
    ],
)
def test_the_parts_that_no_text_reaches_are_named(untouched, tmp_path, family, parts):
    source = write_input(family, tmp_path / "in", untouched.encoder.tokenizer)
    assert unused_parts(source) == parts


def test_an_old_checkpoints_constants_and_tied_head_are_no_unused_parts(tmp_path):
    toy_model("gpt2").save_pretrained(tmp_path)
    bare = {n.removeprefix("transformer."): t for (_, n), t in tensors(tmp_path).items()}
    bare |= {"lm_head.weight": bare["wte.weight"].clone()}
    bare |= {f"h.0.attn.{name}": torch.ones(1) for name in ("bias", "masked_bias")}
    save_file(bare, tmp_path / "model.safetensors")
    assert unused_parts(tmp_path) == []
