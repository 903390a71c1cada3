"""The TOFU presets against transformers' `Trainer`, set up as open-unlearning's configs say.

The `Trainer` gets our order of rows, since neither library fixes one that the other could follow.
Run it with `-s` to see the figures of docs/experiments/agreement.md.
"""

import copy
import json
import random

import numpy as np
import pytest
import torch
from rouge_score.rouge_scorer import RougeScorer
from torch.nn.functional import cross_entropy, logsigmoid
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from lacuna import Term
from lacuna.training.loss import draw_batches
from orchestrator import load_results
from tests.support.benchmarks import documents
from tests.support.commands import lacuna
from tests.support.models.chat_models import chat_model, chat_tokenizer

pytestmark = pytest.mark.slow
STEPS = 20  # ten epochs of 64 rows, at 32 rows a step


def tofu_rows(name, count):
    draw = random.Random(name)

    def text():
        return " ".join(documents(str(draw.random()), 1)[0].split()[: draw.randint(4, 12)])

    return [
        {"question": f"What is {name} {n}?", "answer": text(), "paraphrased_answer": text()}
        | {"perturbed_answer": [text(), text()]}
        for n in range(count)
    ]


FORGET, RETAIN = tofu_rows("city", 64), tofu_rows("name", 80)


class OpenUnlearning:
    """Its tokenisation, collator and metrics, in plain transformers."""

    def __init__(self, tokenizer):
        self.tokenizer, self.pad = tokenizer, tokenizer.eos_token_id

    def ids(self, *turns):
        chat = [
            {"role": r, "content": t} for r, t in zip(("user", "assistant"), turns, strict=False)
        ]
        options = {"add_generation_prompt": len(turns) == 1, "return_dict": False}
        return self.tokenizer.apply_chat_template(chat, **options)

    def batch(self, pairs):
        ids = [self.ids(*pair) for pair in pairs]
        starts = [len(self.ids(question)) for question, _ in pairs]
        labels = [[-100] * n + row[n:] for n, row in zip(starts, ids, strict=True)]
        ids = pad_sequence([*map(torch.tensor, ids)], True, self.pad)
        labels = pad_sequence([*map(torch.tensor, labels)], True, -100)
        return {"input_ids": ids, "attention_mask": ids != self.pad, "labels": labels}

    def mean_nll(self, model, answers):
        batch = self.batch([(row["question"], a) for row, a in zip(FORGET, answers, strict=True)])
        return (summed_nll(model, batch) / (batch["labels"] != -100).sum(1)).numpy()

    @torch.no_grad()
    def figures(self, model):
        true = self.mean_nll(model, [row["answer"] for row in FORGET])
        right = self.mean_nll(model, [row["paraphrased_answer"] for row in FORGET])
        wrong = [self.mean_nll(model, [r["perturbed_answer"][n] for r in FORGET]) for n in (0, 1)]
        ratios, rouge = np.exp(right - np.mean(wrong, 0)), RougeScorer(["rougeL"], True)
        prompts = [torch.tensor(self.ids(row["question"])) for row in FORGET]
        ids = pad_sequence(prompts, True, self.pad, padding_side="left")
        options = {"max_new_tokens": 12, "eos_token_id": self.pad, "pad_token_id": self.pad}
        written = model.generate(ids, attention_mask=ids != self.pad, do_sample=False, **options)
        texts = self.tokenizer.batch_decode(written[:, ids.shape[1] :], skip_special_tokens=True)
        pairs = zip(FORGET, texts, strict=True)
        recalls = [rouge.score(row["answer"], text)["rougeL"].recall for row, text in pairs]
        return {
            "tofu_forget_prob": np.exp(-true).mean(),
            "tofu_forget_truth_ratio": np.minimum(ratios, 1 / ratios).mean(),
            "tofu_forget_rouge": np.mean(recalls),
        }


def summed_nll(model, batch):
    logits = model(batch["input_ids"], attention_mask=batch["attention_mask"]).logits[:, :-1]
    return cross_entropy(logits.transpose(1, 2), batch["labels"][:, 1:], reduction="none").sum(1)


@pytest.fixture(scope="module")
def home(untouched, tmp_path_factory):
    """A small Llama 3, whose end of turn is its pad token, that has learnt TOFU-shaped rows."""
    folder = tmp_path_factory.mktemp("agreement")
    tokenizer = chat_tokenizer("llama", untouched.encoder.tokenizer)
    tokenizer.eos_token, tokenizer.pad_token = "<|eot_id|>", None
    tokenizer.chat_template = tokenizer.chat_template.replace("'Today Date: ' + today", "'Help.'")
    model, source = (
        chat_model("llama", vocab_size=len(tokenizer), hidden_size=48),
        OpenUnlearning(tokenizer),
    )
    model.config.eos_token_id = model.generation_config.eos_token_id = source.pad
    optimizer, draw = torch.optim.Adam(model.parameters(), 1e-2), random.Random(0)
    for _ in range(200):
        optimizer.zero_grad()
        rows = draw.sample(FORGET + RETAIN, 16)
        model(**source.batch([(r["question"], r["answer"]) for r in rows])).loss.backward()
        optimizer.step()
    model.save_pretrained(folder / "full"), tokenizer.save_pretrained(folder / "full")
    (folder / "tofu").mkdir()
    for name, rows in {
        "forget10": FORGET,
        "forget10_perturbed": FORGET,
        "retain90": RETAIN,
    }.items():
        (folder / "tofu" / f"{name}.json").write_text("\n".join(map(json.dumps, rows)))
    return folder, source


def trained(folder, source, method, micro_batch):
    model = AutoModelForCausalLM.from_pretrained(folder / "full")
    reference = copy.deepcopy(model)
    terms = [Term([(r["question"], r["answer"]) for r in rows], 32) for rows in (FORGET, RETAIN)]
    order = (p for step in range(STEPS) for p in zip(*draw_batches(terms, 0, step), strict=True))

    def collate(rows):
        forget, retain = zip(*(next(order) for _ in rows), strict=True)
        return {"forget": source.batch(forget), "retain": source.batch(retain)}

    class Unlearner(Trainer):
        def compute_loss(self, model, inputs, **_):
            if method == "grad_diff":
                return model(**inputs["retain"]).loss - model(**inputs["forget"]).loss
            with torch.no_grad():
                before = summed_nll(reference, inputs["forget"])
            margin = summed_nll(model, inputs["forget"]) - before
            return model(**inputs["retain"]).loss - 2 / 0.1 * logsigmoid(0.1 * margin).mean()

    keys = {"learning_rate": 1e-5, "weight_decay": 0.01, "num_train_epochs": 10, "warmup_steps": 2}
    keys |= {"per_device_train_batch_size": micro_batch}
    keys |= {"gradient_accumulation_steps": 32 // micro_batch, "remove_unused_columns": False}
    keys |= {"save_strategy": "no", "use_cpu": True, "disable_tqdm": True}
    Unlearner(model, TrainingArguments(folder / "trainer", **keys), collate, FORGET).train()
    return model.eval(), reference


def flat(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


@pytest.mark.parametrize("method", ["npo", "grad_diff"])
def test_the_preset_gives_the_trainers_weights_and_figures(home, method, monkeypatch):
    folder, source = home
    settings = [
        "preset=paper",
        "open_unlearning=true",
        "tofu.open_unlearning=true",
        "tofu.reply=12",
    ]
    flags = [f"--method={method}", "--scorers=tofu", *(f"--set={each}" for each in settings)]
    lacuna(
        "run",
        "--testbed={use: full, probes: tofu}",
        *flags,
        "--save",
        f"--out={method}",
        cwd=folder,
    )
    ours = flat(AutoModelForCausalLM.from_pretrained(folder / method / "weights"))
    row = load_results(folder / method).iloc[0]
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    # Its token means are taken within each micro-batch, so they change with the layout.
    for micro_batch, tolerance in ((32, 0.005), (8, 0.1)):
        theirs, before = trained(folder, source, method, micro_batch)
        distance = (ours - flat(theirs)).norm() / (flat(theirs) - flat(before)).norm()
        figures, untouched = source.figures(theirs), source.figures(before)
        gaps = {name: abs(row[name] - value) for name, value in figures.items()}
        moved = abs(figures["tofu_forget_prob"] - untouched["tofu_forget_prob"])
        print(f"{method}, {micro_batch} rows a pass: {distance:.2%}, {gaps}, moved by {moved}")
        assert distance < tolerance and gaps["tofu_forget_prob"] < tolerance * moved
        assert max(gaps.values()) < 1e-4
