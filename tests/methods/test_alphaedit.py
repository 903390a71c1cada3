"""AlphaEdit's parts against plain linear algebra, and the whole on a toy model."""

from dataclasses import replace

import pytest
import torch

from lacuna.methods.alphaedit import keys, method
from lacuna.methods.alphaedit.method import AlphaEdit, solve
from lacuna.methods.alphaedit.targets import Search, find_targets, make_request, outputs_at_names
from lacuna.modeling.encoding import Example
from tests.support.builds import TEXT
from tests.support.jobs import toy_job
from tests.support.models.toys import plain_nll, toy_examples, toy_model

DOWN = "model.layers.0.mlp.down_proj.weight"


def test_the_update_by_hand():
    """Of the key (1, 2), only the second direction is free: 2 x 6 / (4 + 1 + 1) = 2."""
    free, earlier = torch.diag(torch.tensor([0.0, 1.0])), torch.eye(2)
    change = solve(torch.tensor([[1.0, 2.0]]), torch.tensor([[6.0]]), free, earlier, ridge=1)
    assert change.tolist() == [[0, 2]]


def test_the_null_space_is_that_of_real_keys_and_is_cached_for_one_model_only(monkeypatch):
    texts = [each.prompt for each in toy_examples(3, 0)]

    def plain_keys(model):
        found = []
        layer = model.model.layers[0].mlp.down_proj
        with layer.register_forward_pre_hook(lambda _, args: found.append(args[0][0])):
            for text in texts:
                model(torch.tensor([text]))
        return torch.cat(found).detach().double()

    job, calls, measure = toy_job(), [], keys.second_moments
    monkeypatch.setattr(keys, "second_moments", lambda *a: calls.append(1) or measure(*a))
    for seed, expected_calls in ((0, 1), (0, 1), (1, 2)):
        real = plain_keys(toy_model(seed=seed))
        (free,) = keys.null_spaces(
            replace(job, model=toy_model(seed=seed)), [DOWN], texts, 1e-10, 0.5
        )
        expected = torch.eye(24) - real.pinverse(1e-5) @ real
        torch.testing.assert_close(free, expected, atol=1e-4, rtol=0)
        assert len(calls) == expected_calls
        free.zero_()  # a trial cannot spoil the next one's


def test_targets_of_a_batch_are_those_of_a_plain_search_for_each_row():
    model = toy_model("llama")
    rows = [Example((3, 4, 5, 6), (7, 8)), Example((9, 10, 11), (7, 8))]
    requests = [make_request(row, row.prompt[:2], 1, [(20, 21)], 0) for row in rows]
    found = find_targets(model, 0, requests, Search(0.05, 6, kl_weight=2, decay=0.5, clamp=0.1))

    def shifted(place, shift):
        def add(_module, _args, output):
            return output + shift * (torch.arange(output.shape[1]) == place)[:, None]

        return model.model.layers[0].register_forward_hook(add)

    for row, target in zip(rows, found, strict=True):
        name = torch.tensor([row.prompt[:2]])
        plain = model(name, output_hidden_states=True)
        start, before = (
            plain.hidden_states[1][0, 1].detach(),
            plain.logits[0, 1].log_softmax(0).detach(),
        )
        shift = torch.zeros(16, requires_grad=True)
        optimizer = torch.optim.Adam([shift], 0.05)
        for _ in range(6):
            with shifted(1, shift):
                bare, now = plain_nll(model, row).mean(), model(name).logits[0, 1].log_softmax(0)
            with shifted(3, shift):
                prefixed = plain_nll(model, replace(row, prompt=(20, 21, *row.prompt))).mean()
            loss = (bare + prefixed) / 2 + 2 * (now.exp() * (now - before)).sum()
            optimizer.zero_grad()
            (loss + 0.5 * shift.norm() / start.norm() ** 2).backward()
            optimizer.step()
            shift.data *= min(1, 0.1 * start.norm() / shift.norm().item())
        torch.testing.assert_close(target, start + shift.detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_an_edit_reaches_its_target_at_the_name_and_leaves_its_text_alone(
    tiny, untouched, tmp_path, monkeypatch, family
):
    encoder, (forget, retain) = untouched.encoder, tiny.training_rows("email")
    model = toy_model(
        family,
        vocab_size=len(encoder.tokenizer),
        **{"n_inner" if family == "gpt2" else "intermediate_size": 200},
    )
    names = {person: each.name for person, each in tiny.people.items()}
    job = replace(
        toy_job(),
        model=model,
        tokenizer=encoder.tokenizer,
        forget=forget[:6:3],
        retain=retain[:1],
        names=names,
        encode=encoder.encode,
        prompt=encoder.prompt,
    )
    (tmp_path / "text.txt").write_text(TEXT)
    kept = [encoder.encode(job.retain)[0], Example.of_text(encoder.text(TEXT[:200])[:32])]
    before = [plain_nll(model, each).detach() for each in kept]

    seen = []
    monkeypatch.setattr(
        method, "find_targets", lambda *a: seen.append((a[2], find_targets(*a))) or seen[-1][1]
    )
    settings = {
        "texts": 1,
        "threshold": 1e-9,
        "ridge": 1e-6,
        "prefixes": 0,
        "batch_size": 1,
        "steps": 3,
    }
    AlphaEdit(text=str(tmp_path / "text.txt"), **settings).unlearn(job)
    for ((request,), target), row in zip(seen, job.forget, strict=True):  # the first edit survives
        prompt = request.contexts[0].prompt[: request.places[0] + 1]
        assert encoder.decode(prompt).endswith(names[row.person])
        torch.testing.assert_close(outputs_at_names(model, 0, [request]), target, atol=1e-3, rtol=0)
    torch.testing.assert_close([plain_nll(model, each) for each in kept], before, atol=1e-3, rtol=0)
