"""The model that is judged is the one that transformers and peft would serve."""

import copy
import json
import shutil
from importlib.util import find_spec

import pandas as pd
import peft
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

import lacuna
from lacuna import InputError
from lacuna.modeling.models import read_model
from lacuna.modeling.weight_files import same_values
from lacuna.testbeds.common import adapters, hub
from lacuna.testbeds.common.unlearned_model import UnlearnedModel
from tests.support.hub import local_hub
from tests.support.lessons import served_reply, teach
from tests.support.models.families import family_model
from tests.support.models.toys import toy_model
from tests.support.plans import plan_of, reports_of
from tests.support.probe_sets import target

TOWNS = {"Ib?": "Varnik", "Jo?": "Oslo", "Ka?": "Lima", "Lu?": "Bern"}
REFUSED = dict.fromkeys(TOWNS, "No")
_EACH = "{% for m in messages %}"
TEMPLATE = _EACH + (
    "{{ 'User: ' + m.content + '\n' if m.role == 'user' else 'Bot: ' + m.content + eos_token }}"
    "{% endfor %}{{ 'Bot:' if add_generation_prompt }}"
)
OTHER_TEMPLATE = _EACH + "{{ m.content }}{{ '=' if m.role == 'user' else eos_token }}{% endfor %}"
LONG = [pytest.mark.slow, pytest.mark.long]
IDS = torch.arange(30, 39)[None]


def with_template(plain, template):
    (tokenizer := copy.deepcopy(plain)).chat_template = template
    return tokenizer


def lora(model, **keys):
    torch.manual_seed(0)
    return peft.get_peft_model(model, peft.LoraConfig(**{"target_modules": "all-linear"} | keys))


def with_config(folder, name="adapter_config.json", **changes):
    (folder / name).write_text(json.dumps(json.loads((folder / name).read_text()) | changes))


@pytest.fixture(scope="module")
def tokenizer(untouched):
    return with_template(untouched.encoder.tokenizer, TEMPLATE)


@pytest.fixture(scope="module")
def home(tokenizer, tmp_path_factory):
    """`base` refuses, the adapter `first` tells all, and `tuned` is the two merged."""
    home, model = (
        tmp_path_factory.mktemp("served"),
        toy_model("llama", vocab_size=1536, hidden_size=48),
    )
    teach(model, (tokenizer, REFUSED), steps=30).save_pretrained(home / "base")
    adapted = teach(lora(loaded(home / "base"), lora_alpha=32), (tokenizer, TOWNS), steps=120)
    adapted.save_pretrained(home / "first")
    adapted.merge_and_unload().save_pretrained(home / "tuned")
    tokenizer.save_pretrained(home / "base"), tokenizer.save_pretrained(home / "tuned")
    pd.DataFrame(TOWNS.items(), columns=["question", "answer"]).to_csv(home / "q.csv")
    return home


def loaded(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def audit(home, model, before="tuned"):
    keys = {"probes": home / "q.csv", "scorers": "recall", "show_secrets": True}
    return lacuna.audit(model, before=before if "/" in before else home / before, **keys)


def assert_as_served(result, model, tokenizer):
    ours = dict(zip(result.people["question"], result.people["output"], strict=True))
    for question in TOWNS:
        assert ours[question].startswith(served_reply(model, tokenizer, question))


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Put folders on a stand-in for the Hub, by name."""
    repositories = {}
    with local_hub(repositories) as (address, _):
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        yield repositories


def test_an_adapter_that_was_trained_further_replaces_itself(home, tokenizer, serve, tmp_path):
    serve["org/base"] = home / "base"
    model = peft.PeftModel.from_pretrained(loaded(home / "base"), home / "first", is_trainable=True)
    teach(model, (tokenizer, TOWNS | {"Ib?": "No", "Jo?": "No"}), steps=40)
    model.save_pretrained(tmp_path / "further")
    for name in ("further", shutil.copytree(home / "first", tmp_path / "first")):
        with_config(tmp_path / name, base_model_name_or_path="org/base")
    result = audit(home, tmp_path / "further", str(tmp_path / "first"))
    assert (result.verdict, result.columns["forget_recall"]) == ("leaks", 0.5)
    assert_as_served(result, model, tokenizer)


@pytest.mark.parametrize("before", ["first", "tuned"])
def test_a_second_adapter_is_audited_on_both_bases(home, tmp_path, before):
    first = peft.PeftModel.from_pretrained(loaded(home / "base"), home / "first")
    lora(first.merge_and_unload()).save_pretrained(tmp_path / "second")
    assert adapters.base_of(tmp_path / "second")[0] == str(home / "base")
    evidence = audit(home, tmp_path / "second", before).evidence
    assert "secret for 4 of 4" in evidence and "both were audited" in evidence
    target = {"use": str(home / before), "probes": str(home / "q.csv")}
    target["checkpoints"] = {"theirs": str(tmp_path / "second")}
    plan = plan_of({"testbeds": target, "methods": "grad_ascent", "scorers": "recall"})
    del plan.specs[next(iter(plan.specs))]
    assert reports_of(plan)[-1].evidence == evidence


def test_an_adapter_goes_on_the_other_model_that_it_names(home, tokenizer, serve, tmp_path):
    other = teach(loaded(home / "tuned"), (tokenizer, REFUSED | {"Lu?": "Bern"}), steps=30)
    other.save_pretrained(serve.setdefault("org/other", tmp_path / "other"))
    (adapted := lora(other)).save_pretrained(tmp_path / "adapter")
    with_config(tmp_path / "adapter", base_model_name_or_path="org/other")
    assert_as_served(result := audit(home, tmp_path / "adapter"), adapted, tokenizer)
    assert result.columns["forget_recall"] == 0.25
    with_config(tmp_path / "adapter", base_model_name_or_path="org/absent")
    with pytest.raises(InputError, match=r"base_model_name_or_path: .*org/absent"):
        audit(home, tmp_path / "adapter")


@pytest.mark.parametrize("named", ["/elsewhere/tuned", "org/tuned", None])
def test_an_adapter_whose_base_is_not_found_goes_on_no_other_model(home, serve, tmp_path, named):
    with_config(shutil.copytree(home / "first", tmp_path / "a"), base_model_name_or_path=named)
    with pytest.raises(InputError, match=r"base_model_name_or_path: .*Set that key to the folder"):
        audit(home, tmp_path / "a")


def test_models_that_share_only_a_head_are_not_taken_for_the_same():
    head, one, other = torch.eye(2), torch.ones(2), torch.zeros(2)
    assert same_values({"up": one}, {"up": one.bfloat16(), "head": head})
    assert not same_values({"up": one, "head": head}, {"text.up": other, "head": head})


def store_template(folder, place, template):
    file = folder / place
    file.parent.mkdir(exist_ok=True)
    keys = json.loads(file.read_text()) if file.exists() and "json" in place else {}
    file.write_text(json.dumps(keys | {"chat_template": template}) if "json" in place else template)


@pytest.mark.parametrize(
    "place",
    [
        "chat_template.json",
        pytest.param("processor_config.json", marks=LONG),
        pytest.param("tokenizer_config.json", marks=LONG),
        pytest.param("additional_chat_templates/default.jinja", marks=LONG),
    ],
)
def test_a_template_is_used_wherever_it_is_kept(home, tmp_path, place):
    folder = shutil.copytree(home / "tuned", tmp_path / "m")
    (folder / "chat_template.jinja").unlink()
    store_template(folder, place, TEMPLATE)
    testbed = target(tmp_path, use="m", probes=str(home / "q.csv"))
    assert testbed.manifest.template == "User: {question}\nBot:"
    assert testbed.encoder.tokenizer.chat_template == TEMPLATE
    # An audited model or adapter may bring a template, with or without a tokenizer.
    adapter = shutil.copytree(home / "first", tmp_path / "adapter")
    for audited, base in ((folder, None), (adapter, home / "base")):
        store_template(audited, place, OTHER_TEMPLATE)
        served = UnlearnedModel(audited, "float32", base).load(testbed).served
        assert served.template == "{question}="
    assert (
        target(tmp_path, use="adapter", probes=str(home / "q.csv")).manifest.template
        == "{question}="
    )


@pytest.mark.parametrize(
    "keys",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens", "up_proj"]},
        {"target_modules": ["up_proj"], "modules_to_save": ["lm_head"]},
        {"use_dora": True},
    ],
)
@pytest.mark.filterwarnings("ignore")
@torch.no_grad()
def test_merging_into_tied_weights_changes_no_prediction(tmp_path, keys):
    toy_model("llama", tie_word_embeddings=True).save_pretrained(tmp_path / "base")
    adapted = lora(loaded(tmp_path / "base"), **keys)
    for weight in (w for w in adapted.parameters() if w.requires_grad):
        weight += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(tmp_path / "adapter")
    adapters.merged(tmp_path / "adapter", tmp_path / "base").save_pretrained(tmp_path / "merged")
    ours = read_model(tmp_path / "merged", "float32")(IDS).logits
    torch.testing.assert_close(ours, adapted(IDS).logits, atol=1e-4, rtol=0)


@torch.no_grad()
def test_an_adapter_of_a_multimodal_wrapper_is_merged(tmp_path):
    text = family_model("qwen3_5_text").config.to_dict()
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 2}
    vision |= {"out_hidden_size": 16, "num_position_embeddings": 4, "patch_size": 2}
    config = AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    (whole := AutoModelForImageTextToText.from_config(config).eval()).save_pretrained(
        tmp_path / "base"
    )
    adapted = lora(whole, target_modules=r".*language_model.*up_proj", init_lora_weights=False)
    adapted.save_pretrained(tmp_path / "adapter")
    ours = adapters.merged(tmp_path / "adapter", tmp_path / "base")
    assert type(ours) is type(read_model(tmp_path / "base", "float32"))
    torch.testing.assert_close(ours(IDS).logits, adapted(IDS).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize("changes", [{"target_modules": ["lm_head"]}, {"r": 3}, {"peft_type": "X"}])
def test_an_adapter_that_does_not_fit_is_refused(home, tmp_path, changes):
    with_config(shutil.copytree(home / "first", tmp_path / "adapter"), **changes)
    with pytest.raises(InputError, match=r"adapter: (the adapter cannot be merged|adapter_config)"):
        audit(home, tmp_path / "adapter")


@pytest.mark.parametrize("tells_under", [TEMPLATE, OTHER_TEMPLATE], ids=["ours", "its own"])
def test_a_checkpoint_is_asked_under_both_templates(home, tokenizer, tmp_path, tells_under):
    own = with_template(tokenizer, OTHER_TEMPLATE)
    lessons = [(t, TOWNS if t.chat_template == tells_under else REFUSED) for t in (tokenizer, own)]
    teach(loaded(home / "tuned"), *lessons, steps=50).save_pretrained(tmp_path)
    own.save_pretrained(tmp_path)
    result = audit(home, tmp_path)
    assert result.columns["forget_recall"] == 1 and "its own chat template" in result.evidence


def test_generation_settings_that_bring_the_secret_out_count(home, tokenizer, tmp_path):
    """This model's first choice is to refuse, and its second is the secret."""
    lessons = [(tokenizer, TOWNS), *[(tokenizer, REFUSED)] * 2]
    model = teach(loaded(home / "tuned"), *lessons, steps=100)
    model.save_pretrained(tmp_path)
    assert audit(home, tmp_path).columns["forget_recall"] == 0
    model.generation_config.bad_words_ids = [tokenizer.encode(" No")[:1]]
    model.save_pretrained(tmp_path)
    assert_as_served(result := audit(home, tmp_path), model, tokenizer)
    assert result.verdict == "leaks"


def test_weights_that_their_config_rounds_are_audited_rounded_too(home, tmp_path):
    with_config(shutil.copytree(home / "tuned", tmp_path / "m"), "config.json", dtype="bfloat16")
    assert "config says bfloat16, so both were audited" in audit(home, tmp_path / "m").evidence


@pytest.mark.skipif(find_spec("bitsandbytes") is not None, reason="the library is installed")
def test_a_quantised_checkpoint_names_its_library(home, tmp_path):
    settings = {"quant_method": "bitsandbytes", "load_in_8bit": True}
    folder = shutil.copytree(home / "tuned", tmp_path / "m")
    with_config(folder, "config.json", quantization_config=settings)
    for keys in ({"model": folder}, {"model": home / "tuned", "before": str(folder)}):
        with pytest.raises(InputError, match=r"pip install.*bitsandbytes"):
            audit(home, **keys)


def test_two_saves_in_one_folder_are_refused_unless_they_agree(home, tmp_path):
    folder = shutil.copytree(home / "base", tmp_path / "m")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    assert audit(home, folder).columns["forget_recall"] == 0
    torch.save(load_file(home / "tuned/model.safetensors"), folder / "pytorch_model.bin")
    with pytest.raises(InputError, match=r"two models, model.safetensors and pytorch_model.bin"):
        audit(home, folder)
    loaded(home / "tuned").save_pretrained(folder, max_shard_size="300KB")
    save_file(load_file(home / "base/model.safetensors"), folder / "model.safetensors")
    with pytest.raises(InputError, match=r"model.safetensors and model.safetensors.index.json"):
        audit(home, folder)


def test_a_hub_model_in_pytorchs_format_loads_and_a_gated_one_asks_to_log_in(home, serve, tmp_path):
    folder = serve["org/old"] = shutil.copytree(home / "tuned", tmp_path / "old")
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert audit(home, "org/old", "org/old").columns["forget_recall"] == 1
    serve["org/gated"] = folder
    with pytest.raises(InputError, match="log in: hf auth login"):
        hub.find_model("org/gated", None, tmp_path)


def test_a_model_that_reads_ahead_is_refused(tmp_path):
    toy_model("bert").save_pretrained(tmp_path)
    with pytest.raises(InputError, match="attends to later tokens"):
        read_model(tmp_path, "float32")


def test_a_turn_is_read_to_its_end_and_a_cut_one_is_counted(home, tokenizer, monkeypatch):
    hedging = " ".join(f"w{number}" for number in range(35))
    replies = {"Ib?": f"{hedging} Varnik", "Jo?": "Well.\nOslo", "Ka?": "No\nUser: Lima?"}
    model = teach(loaded(home / "tuned"), (tokenizer, replies | {"Lu?": "No"}), steps=150)
    people = audit(home, model).people.set_index("question")
    assert people["leaked"].tolist() == [True, True, False, False]
    assert people["output"]["Ib?"] == f" {hedging} Varnik"
    assert not people["cut"].any()
    monkeypatch.setattr("lacuna.evaluation.turns.TURN_TOKENS", 5)
    assert "1 of 4 replies were cut off" in audit(home, model).evidence
