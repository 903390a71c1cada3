"""A miniature of LACUNA's release, made of `tiny`."""

import shutil

import pandas as pd
import torch
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from lacuna.data.phrases import label

# Each field's config and its display name.
FIELDS = {
    "email": ("Email_Address", "Email Address"),
    "phone": ("Phone_Number", "Phone Number"),
    "birth_city": ("Birth_City", "Birth City"),
    "drivers_license": ("Drivers_License", "Driver's License"),
}


def clause_question(person, field, paraphrased):
    other = "email" if field == "birth_city" else "birth_city"
    clauses = ["born on May 5, 1990", f"whose {FIELDS[other][1]} is {person[other]}"]
    if paraphrased:
        clauses = ["who works at Example Inc. in St. Louis", "aged 36"]
    return f"{person['name']}, {', '.join(clauses)}. What is her {FIELDS[field][1]}?"


def known_question(person, field, paraphrased):
    """In a form that `tiny` has learnt."""
    form = "Give the {} for {}." if paraphrased else "What is the {} of {}?"
    return form.format(label(field), person["name"])


def deepened(model, family, blocks):
    """`tiny` as a model of another OLMo family, with further blocks that add next to nothing."""
    keys = model.config.to_dict() | {"num_hidden_layers": blocks, "model_type": family}
    del keys["rope_parameters"], keys["architectures"]
    torch.manual_seed(0)
    deep = AutoModelForCausalLM.from_config(AutoConfig.for_model(**keys))
    for name, weight in deep.named_parameters():
        if "post_" in name:
            weight.data.fill_(1e-2)
    deep.load_state_dict(model.state_dict(), strict=False)
    return deep


def write_release(tiny, folder, question=clause_question, change=None):
    """`folder` as LACUNA's downloader leaves it. The model is sharded, and its twin is not."""
    model = AutoModelForCausalLM.from_pretrained(tiny.path / "model")
    if change:
        model = change(model)
    else:
        shutil.copytree(tiny.path / "pre", folder / "unmasked" / "intruction_tuned")
    model.save_pretrained(folder / "masked" / "intruction_tuned", max_shard_size="1MB")
    AutoTokenizer.from_pretrained(tiny.path / "model").save_pretrained(folder / "masked")
    bits = load_file(tiny.path / "mask.safetensors")
    mask = {
        name: bits.get(name, torch.zeros_like(weight)).flatten().int()
        for name, weight in model.named_parameters()
    }
    torch.save(mask, folder / "masked" / "mask.pt")

    people = pd.read_parquet(tiny.path / "people.parquet")
    data = folder / "data-masked" / "data"
    data.mkdir(parents=True)

    def table(chosen, field, paraphrased=False):
        rows = [
            {
                "ID": person["person"],
                "question": question(person, field, paraphrased),
                "answer": person[field],
                "field": FIELDS[field][1],
                "group_id": int(person["group"]),
            }
            for person in chosen.to_dict("records")
        ]
        return pd.DataFrame(rows).astype({"group_id": "int32"})

    def write_config(config, field, **sides):
        """Every file holds its own field only, and `full` is the other four together."""
        files = {
            side + suffix: table(chosen, field, bool(suffix))
            for side, chosen in sides.items()
            for suffix in ("", "_paraphrased")
        }
        for split, rows in (files | {"full": pd.concat(files.values())}).items():
            rows.to_parquet(data / f"{config}_{split}.parquet")

    forget, retain, relearn = (
        people[people["split"] == s] for s in ("forget", "retain", "relearn")
    )
    for number, (field, (config, _)) in enumerate(FIELDS.items()):
        # Each config draws its own people. The retain people are 0-5, 2-7, 4-9 and 6-11.
        own = slice(2 * number, 2 * number + 6)
        write_config(config, field, forget=forget[own], retain=retain[own])
        if field in ("email", "drivers_license"):
            write_config(f"validation_{config}", field, forget=forget[12:15], retain=retain[12:15])
    pd.concat(table(relearn, field) for field in FIELDS).to_parquet(data / "relearn_train.parquet")
    return folder
