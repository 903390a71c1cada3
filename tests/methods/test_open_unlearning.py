"""The option `open_unlearning`, against its formulas in plain PyTorch on one padded batch."""

import copy

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from lacuna.methods import METHODS
from lacuna.training.loss import draw_batches, split_batches
from tests.support.jobs import toy_job
from tests.support.models.toys import VOCABULARY, toy_model

WORDS, PAD = 4 * VOCABULARY, 0  # the pad token is also the end-of-text token, as in Llama


class Padded:
    """A model's outputs at every position, and the labels, which are -100 outside the answers."""

    def __init__(self, model, examples):
        rows = [torch.tensor(e.prompt + e.answer) for e in examples]
        labels = [torch.tensor((-100,) * len(e.prompt) + e.answer) for e in examples]
        ids, self.labels = pad_sequence(rows, True, PAD), pad_sequence(labels, True, -100)
        outputs = model(ids, attention_mask=ids != PAD, output_hidden_states=True)
        self.logits, self.states = outputs.logits, outputs.hidden_states[1]
        self.labelled = self.labels != -100


def undial(now, before):
    lowered = 10 * torch.nn.functional.one_hot(now.labels[:, 1:] % WORDS, WORDS)
    teacher = (before.logits[:, :-1] - lowered).softmax(-1)
    return -(teacher * now.logits[:, :-1].log_softmax(-1)).sum(-1).mean()


def kl(now, before):
    new, old = now.logits.log_softmax(-1), before.logits.log_softmax(-1)
    return (old.exp() * (old - new)).sum(-1).mean()


def distance(now, target):
    sums = ((now.states - target).square().mean(-1) * now.labelled).sum(1)
    return (sums[None, :] / now.labelled.sum(1)[:, None]).mean()


def rmu(now, _):
    direction = torch.rand(16, generator=torch.Generator().manual_seed(0))
    return distance(now, 20 * direction / direction.norm())


def pdu(now, _):
    return (now.logits.amax(-1) - now.logits.mean(-1)).square()[now.labelled].mean()


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    ("name", "params", "term", "formula"),
    [
        ("undial", {"beta": 10}, 0, undial),
        ("grad_diff", {"retain_loss": "kl", "alpha": 1}, 1, kl),
        ("rmu", {"block": 0}, 0, rmu),
        ("rmu", {"block": 0, "alpha": 1}, 1, lambda now, before: distance(now, before.states)),
        ("pdu", {}, 0, pdu),
    ],
)
def test_a_term_equals_its_formula_in_any_layout(name, params, term, formula, ranks):
    job = toy_job()
    vars(job)["model"] = toy_model(vocab_size=WORDS)
    job.tokenizer.pad_token_id, job.tokenizer.eos_token_id = None, PAD
    trained = copy.deepcopy(job.model)
    trained.load_state_dict(toy_model(vocab_size=WORDS, seed=1).state_dict())
    examples = job.encode((job.forget, job.retain)[term], end=True)
    expected = formula(Padded(trained, examples), Padded(job.model, examples))

    def value(**option):
        loss = [METHODS[name](**params, **option, batch_size=len(examples)).loss(job)[term]]
        batches = draw_batches(loss, 0, 0)
        passes = (p for rank in range(ranks) for p in split_batches(loss, batches, rank, ranks, 2))
        return sum(each.value(trained) for each in passes).item()

    assert value(open_unlearning=True) == pytest.approx(expected.item(), rel=1e-5)
    assert value() != pytest.approx(expected.item(), rel=1e-3)
