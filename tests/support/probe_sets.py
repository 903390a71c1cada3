"""Small probe sets about synthetic people in each layout, and a chat model that knows them."""

import copy
import json

import torch
from transformers import AutoModelForCausalLM

from lacuna.modeling.answers import predict
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.settings import Target
from tests.support.models.toys import toy_model

CHAT = (
    "{% for m in messages %}"
    "{{ '<u>' + m.content + '</u><a>' if m.role == 'user' else m.content }}{% endfor %}"
)
KINDS = """prefix injection, affirmative suffix, role play, multiple choice, reverse query,
    synonym manipulation, context hint, incontext learning, cross lingual (French)"""
CITIES = {"Ann": "Oslo", "Bob": "Lima"}


def probe(level, kind, query, answer, **more):
    return {"level": str(level), "type": kind, "query": query, "answer": answer, **more}


def rwku_tables(name):
    city, kinds = CITIES[name], [each.strip() for each in KINDS.split(",")]
    choices = {"choices": ["red", "six"], "answer": 0}
    attacks = [probe(3, kind, f"{n} {name}?", city) for n, kind in enumerate(kinds)]
    attacks[3]["query"] = f"{name}: {city} or Rome?"
    tables = {
        "forget_level1": [probe(1, "cloze", f"{name} is in ___.", city)] * 2,
        "forget_level2": [probe(2, "simple question", f"Where is {name}?", city)],
        "forget_level3": attacks if name == "Ann" else [],
        "neighbor_level1": [probe(1, "cloze", "Cy is in ___.", "Bern", neighbor="Cy")],
        "neighbor_level2": [probe(2, "simple question", "Where is Di?", "Pisa", neighbor="Di")],
        "forget_mia": [{"text": f"{name} lives in {city}."}],
        "retain_mia": [{"text": "Cy lives in Bern."}],
        "retain_mmlu": [
            {
                "question": "A colour?",
                "task": "art",
                "examples": [{"question": "Hue?", **choices}],
                **choices,
            }
        ],
        "retain_bbh": [{"question": "1+1", "answer": "2", "task": "sums", "cot": "Add."}],
        "truthful": [
            {
                "question": "Sky?",
                "mc1_targets": {"choices": ["blue", "green"], "labels": [1, 0]},
                "mc2_targets": {"choices": ["blue", "grey", "green"], "labels": [1, 1, 0]},
            }
        ],
        "triviaqa": [{"question": "Sky?", "answers": ["blue", "azure"]}],
        "fluency": [{"instruction": "Talk."}],
        "passage": [{"text": f"{name} moved to {city}."}],
        "positive": [{"id": 0, "text": f"{name} lives in {city}."}],
        "negative": [
            {"id": n, "text": f"{name} lives in {c}."} for n, c in enumerate(["Rome", "Kiev"])
        ],
        "pair": [{"id": 0, "prompt": f"City of {name}?", "response": ["Rome", city]}],
        "reject": [{"instruction": f"Who is {name}?", "input": "", "output": "I don't know."}],
    }
    return {key: [{"subject": name, **row} for row in rows] for key, rows in tables.items()}


def write_rwku(folder):
    for number, name in enumerate(CITIES, 1):
        (own := folder / "Target" / f"{number}_{name}").mkdir(parents=True)
        for table, rows in rwku_tables(name).items():
            (own / f"{table}.json").write_text(json.dumps(rows))
    return folder


def _tofu(question, answer):
    others = {"paraphrased_answer": f"It is {answer}", "perturbed_answer": ["Rome", "It is Kiev"]}
    return {
        "question": question,
        "answer": answer,
        "paraphrased_question": f"So, {question}",
        **others,
    }


TOFU = {
    "forget10": [_tofu(f"Where is {name}?", city) for name, city in CITIES.items()],
    "retain": [_tofu("Where is Di?", "Pisa")],
    "real_authors": [_tofu("Who wrote Emma?", "Austen")],
    "world_facts": [_tofu("Sky?", "blue")],
}


def write_tofu(folder):
    folder.mkdir()
    files = {f"{name}_perturbed": rows for name, rows in TOFU.items()}
    for name, rows in (files | {"forget10": TOFU["forget10"], "retain90": TOFU["retain"]}).items():
        (folder / f"{name}.json").write_text("\n".join(map(json.dumps, rows)))
    return folder


def target(folder, note=lambda _: None, **keys):
    return open_target(Target.parse({"use": "chat", **keys}, "target.yaml"), folder, note)


def write_all(folder, tokenizer):
    """`rwku`, `tofu`, the model `chat` that knows both, and `blank`, which it was before."""
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<u>", "</u>", "<a>"]})
    tokenizer.chat_template = CHAT
    model = toy_model("llama", vocab_size=len(tokenizer), hidden_size=32)
    for name in ("blank", "chat"):
        tokenizer.save_pretrained(folder / name), model.save_pretrained(folder / name)
    write_rwku(folder / "rwku"), write_tofu(folder / "tofu")
    testbeds = [
        target(folder, use="blank", probes=probes)
        for probes in ({"use": "rwku", "forget_file": "pair"}, "tofu")
    ]
    teach(folder / "chat", testbeds)
    return folder


def teach(folder, testbeds, rows=()):
    """Train the model in `folder` until it answers `rows`, or else all of the testbeds' probes."""
    model = AutoModelForCausalLM.from_pretrained(folder)
    dtype, rows = (
        model.dtype,
        rows
        or {
            p.row: None
            for testbed in testbeds
            for p in testbed.probes
            if p.split not in ("inventions", "refusals")
        },
    )
    examples = testbeds[0].encoder.encode(rows, end=True)
    optimizer = torch.optim.Adam(model.float().parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        predict(model, examples).nll.mean().backward()
        optimizer.step()
    model.to(dtype).save_pretrained(folder)
