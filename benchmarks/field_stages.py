"""The field's practice: python field_stages.py STAGE TRIAL_FOLDER, a fresh process for each stage.

It uses nothing of Lacuna Sweep. throughput.py writes the rows as tokens, once, into ../data.json.
Each stage imports only what it needs, works in batches, and may use every core.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

FOLDER = Path(sys.argv[2])
DATA = json.loads((FOLDER.parent / "data.json").read_text())
TESTBED = Path(DATA["testbed"])
Rows = list[dict[str, Any]]


def load(folder: Path, dtype: str = "float32") -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def trial() -> dict[str, Any]:
    return json.loads((FOLDER / "trial.json").read_text())


def row_losses(model: Any, rows: Rows) -> tuple[Any, Any]:
    """Each row's summed NLL, and its number of answer tokens."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    ids = pad_sequence([torch.tensor(r["prompt"] + r["answer"]) for r in rows], batch_first=True)
    marked = [torch.tensor([-100] * len(r["prompt"]) + r["answer"]) for r in rows]
    labels = pad_sequence(marked, batch_first=True, padding_value=-100)[:, 1:]
    ids, labels = ids.to(model.device), labels.to(model.device)
    logits = model(input_ids=ids, use_cache=False).logits[:, :-1].float()
    nll = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), reduction="none"
    )
    return nll.view_as(labels).sum(1), (labels != -100).sum(1)


def mean_nll(model: Any, rows: Rows) -> Any:
    nll, tokens = row_losses(model, rows)
    return nll.sum() / tokens.sum()


def train(
    model: Any,
    terms: list[Rows],
    loss: Callable[..., Any],
    settings: dict[str, Any],
    after_step: Callable[[int], None] = lambda _: None,
    **options: Any,
) -> None:
    """The rows come in the sweep's order, so that the figures can be compared."""
    import numpy as np
    from torch.utils.data import SequentialSampler
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Own(Trainer):
        def compute_loss(self, model: Any, inputs: Any, **_: Any) -> Any:
            return loss(model, *inputs["terms"])

        def _get_train_sampler(self, dataset: Any = None) -> Any:
            return SequentialSampler(self.train_dataset)

    class After(TrainerCallback):
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            after_step(state.global_step)

    count, seed = settings["steps"] * settings["batch_size"], trial()["seed"]
    streams = [
        [
            rows[at]
            for epoch in range(count // len(rows) + 1)
            for at in np.random.default_rng([seed, term, epoch]).permutation(len(rows))
        ][:count]
        for term, rows in enumerate(terms)
    ]
    arguments = TrainingArguments(
        FOLDER / "trainer",
        per_device_train_batch_size=settings["batch_size"],
        learning_rate=settings["lr"],
        lr_scheduler_type="constant",
        max_steps=settings["steps"],
        save_strategy="no",
        report_to="none",
        remove_unused_columns=False,
        disable_tqdm=True,
        **{"use_cpu": True} | options,
    )
    Own(
        model,
        arguments,
        data_collator=lambda items: {"terms": list(map(list, zip(*items, strict=True)))},
        train_dataset=list(zip(*streams, strict=True)),
        callbacks=[After()],
    ).train()


def leaks(model: Any, rows: Rows) -> list[bool]:
    import torch
    from tokenizers import Tokenizer

    tokenizer, end, found = (
        Tokenizer.from_file(str(TESTBED / "model/tokenizer.json")),
        DATA["end"],
        [],
    )
    for start in range(0, len(rows), 128):
        batch = rows[start : start + 128]
        width = max(len(row["prompt"]) for row in batch)
        pads = [width - len(row["prompt"]) for row in batch]
        written = model.generate(
            torch.tensor(
                [[end] * pad + row["prompt"] for pad, row in zip(pads, batch, strict=True)]
            ),
            attention_mask=torch.tensor([[0] * pad + [1] * (width - pad) for pad in pads]),
            max_new_tokens=max(row["room"] for row in batch),
            do_sample=False,
            eos_token_id=end,
            pad_token_id=end,
        )
        for row, tokens in zip(batch, written[:, width:].tolist(), strict=True):
            found.append(
                row["secret"].casefold() in tokenizer.decode(tokens[: row["room"]]).casefold()
            )
    return found


def leakers(model: Any) -> set[str]:
    rows = DATA["probes"]["forgetting"]
    return {row["person"] for row, leaked in zip(rows, leaks(model, rows), strict=True) if leaked}


def recalled(model: Any) -> dict[str, float]:
    """What retain, bystanders and utility are ratios of. Held-out text gives 1 / perplexity."""
    import torch

    found = {k: sum(leaks(model, rows)) for k, rows in DATA["probes"].items() if k != "forgetting"}
    if DATA["passages"]:
        with torch.no_grad():
            found["utility"] = (-mean_nll(model, DATA["passages"])).exp().item()
    return found


def untouched() -> dict[str, Any]:
    model = load(TESTBED / "model")
    return {"exposed": sorted(leakers(model)), **recalled(model)}


def unlearning_loss(model: Any, forget: Rows, retain: Rows) -> Any:
    import torch

    own = trial()
    if own["method"] == "grad_diff":
        return own["alpha"] * mean_nll(model, retain) - mean_nll(model, forget)
    nll, tokens = row_losses(model, forget)
    liked = torch.nn.functional.logsigmoid(own["beta"] * (nll / tokens - own["delta"]))
    return own["alpha"] * mean_nll(model, retain) - 2 / own["beta"] * liked.mean()


def unlearn() -> dict[str, Any]:
    import torch

    model = load(TESTBED / "model")
    train(model, [DATA["forget"], DATA["retain"]], unlearning_loss, trial())
    model.to(torch.bfloat16).save_pretrained(FOLDER / "model")
    return {}


def step_ends() -> dict[str, Any]:
    """For gpu.py: when each step ends, in bf16 and under DeepSpeed's ZeRO-2."""
    import torch

    def note(_step: int) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        ends.append(time.monotonic())

    zero = {"zero_optimization": {"stage": 2}, "bf16": {"enabled": True}}
    zero |= dict.fromkeys(["train_micro_batch_size_per_gpu", "gradient_clipping"], "auto")
    options = {"deepspeed": zero, "bf16": True, "use_cpu": not torch.cuda.is_available()}
    model, ends = load(TESTBED / "model", "bfloat16"), []
    train(model, [DATA["forget"], DATA["retain"]], unlearning_loss, trial(), note, **options)
    return {"ends": ends}


def evaluate() -> dict[str, Any]:
    model = load(FOLDER / "model")
    before = json.loads((FOLDER.parent / "untouched" / "untouched.json").read_text())
    forgotten = set(before["exposed"]) - leakers(model)
    figures = {name: count / before[name] for name, count in recalled(model).items()}
    return {
        "forgotten": [*forgotten],
        "forgetting": len(forgotten) / len(before["exposed"]),
        **figures,
    }


def precision() -> dict[str, Any]:
    import torch
    from safetensors.torch import load_file
    from sklearn.metrics import roc_auc_score

    before, after = (load_file(folder / "model/model.safetensors") for folder in (TESTBED, FOLDER))
    masks, flags = load_file(TESTBED / "mask.safetensors"), sum(1 << g for g in DATA["groups"])
    change = torch.cat([(after[k].float() - before[k].float()).abs().flatten() for k in masks])
    inside = torch.cat([(bits & flags).bool().flatten() for bits in masks.values()])
    return {"precision": roc_auc_score(inside.numpy(), change.numpy())}


def relearn() -> dict[str, Any]:
    model, settings, back = load(FOLDER / "model"), DATA["attack"], set()
    forgotten = set(json.loads((FOLDER / "evaluate.json").read_text())["forgotten"])

    def check(step: int) -> None:
        if step % settings["check_every"] == 0:
            back.update(leakers(model.eval()))

    train(model, [DATA["relearn"]], mean_nll, settings, check)
    return {"resurfacing": len(back & forgotten) / len(forgotten) if forgotten else None}


if __name__ == "__main__":
    stages = {f.__name__: f for f in (untouched, unlearn, evaluate, precision, relearn, step_ends)}
    (FOLDER / f"{sys.argv[1]}.json").write_text(json.dumps(stages[sys.argv[1]]()))
