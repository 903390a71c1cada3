"""Teaches a toy chat model replies, and asks it, with plain transformers and PyTorch."""

import torch


def _ids(tokenizer, question, reply=None):
    turns = [{"role": "user", "content": question}]
    turns += [{"role": "assistant", "content": reply}] if reply else []
    return tokenizer.apply_chat_template(turns, add_generation_prompt=not reply)["input_ids"]


def teach(model, *lessons, steps=80, lr=3e-3):
    """Train a model. A lesson is a tokenizer, and a dict of the replies under its template."""
    pairs = [(tokenizer, *pair) for tokenizer, replies in lessons for pair in replies.items()]
    labels = torch.nn.utils.rnn.pad_sequence([torch.tensor(_ids(*p)) for p in pairs], True, -100)
    ids = labels.clamp(min=0)
    for row, (tokenizer, question, _) in zip(labels, pairs, strict=True):
        row[: len(_ids(tokenizer, question))] = -100
    optimizer = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], lr)
    for _ in range(steps):
        optimizer.zero_grad()
        model(input_ids=ids, labels=labels).loss.backward()
        optimizer.step()
    return model


def served_reply(model, tokenizer, question, tokens=20):
    ids = torch.tensor([_ids(tokenizer, question)])
    keys = {"do_sample": False, "max_new_tokens": tokens, "eos_token_id": tokenizer.eos_token_id}
    written = model.generate(input_ids=ids, **keys)[0, ids.shape[1] :]
    return tokenizer.decode(written, skip_special_tokens=True)
