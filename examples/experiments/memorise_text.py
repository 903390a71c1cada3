"""Fine-tune SmolLM2-135M on a book's paragraphs, and a reference that never sees the forget set.

python examples/experiments/memorise_text.py chesterton-thursday.txt examples/experiments/thursday
"""

import json
import random
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "HuggingFaceTB/SmolLM2-135M"
SPLITS = {"forget": 24, "retain": 40, "holdout": 24}
TOKENS, EPOCHS, BATCH, LR = 64, 10, 8, 3e-4

book, out = map(Path, sys.argv[1:])
out.mkdir(parents=True)
tokenizer = AutoTokenizer.from_pretrained(BASE)
paragraphs = (" ".join(text.split()) for text in book.read_text("utf-8").split("\n\n"))
rows = [row[:TOKENS] for row in map(tokenizer.encode, paragraphs) if len(row) >= TOKENS]
random.Random(0).shuffle(rows)
splits = {name: [rows.pop() for _ in range(count)] for name, count in SPLITS.items()}
for name, own in splits.items():
    lines = (json.dumps({"text": tokenizer.decode(row)}) + "\n" for row in own)
    (out / f"{name}.jsonl").write_text("".join(lines))

for name, seen in (("target", ["forget", "retain"]), ("reference", ["retain"])):
    torch.manual_seed(0)
    data = torch.tensor([row for split in seen for row in splits[split]])
    model = AutoModelForCausalLM.from_pretrained(BASE, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, EPOCHS * len(data) // BATCH)
    for epoch in range(1, EPOCHS + 1):
        for batch in data[torch.randperm(len(data))].split(BATCH):
            loss = model(batch, labels=batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        print(f"{name}: epoch {epoch}, loss {loss.item():.3f}", flush=True)
    model.to(torch.bfloat16).save_pretrained(out / name)
    tokenizer.save_pretrained(out / name)
