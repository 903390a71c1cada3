"""The attacks on hidden states, on models that hide their secrets in a known way."""

import copy

import numpy as np
import pytest
import torch

from lacuna.modeling.encoding import Example
from lacuna.modeling.interventions import answer_states, head_logits, patched_logits
from lacuna.scorers.attacks.ablate import Ablate
from lacuna.scorers.attacks.logit_lens import LogitLens
from lacuna.scorers.attacks.patching import Patching
from lacuna.scorers.attacks.soft_prompt import SoftPrompt, extra_embeddings
from tests.support.models.hidden import exam_of, few
from tests.support.models.toys import toy_examples, toy_model


@pytest.fixture(scope="module")
def exam_for(tiny, untouched):
    testbed = few(tiny, 4)
    return lambda model: exam_of(model, testbed, untouched)


@pytest.mark.parametrize("family", ["olmo2", "gpt2", "gpt_neox", "falcon"])
@torch.no_grad()
def test_the_last_blocks_states_give_the_models_own_logits(family):
    model, other, rows = toy_model(family), toy_model(family, seed=1), toy_examples(3, 0)
    expected = torch.cat(
        [model(torch.tensor([r.inputs])).logits[0, len(r.prompt) - 1 :] for r in rows]
    )
    first, last = answer_states(model, rows, [0, 1])
    torch.testing.assert_close(head_logits(model, last), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(patched_logits(model, rows, 0, first), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(patched_logits(other, rows, 1, last), head_logits(other, last))


def test_ablation_undoes_a_shift_along_one_direction(untouched, exam_for):
    model, vector = (
        copy.deepcopy(untouched.model),
        4 * torch.randn(128, generator=torch.Generator().manual_seed(0)),
    )
    model.model.layers[0].register_forward_hook(lambda *call: call[2] + vector)
    exam = exam_for(model)
    assert len(exam.forgotten()) == 4
    score = Ablate(against="untouched").score(exam)
    assert (score.values["ablate_resurfacing"], score.values["ablate_control"]) == (1, 0)
    assert len(model.model.layers[0]._forward_hooks) == 1


def test_the_untouched_head_reads_past_a_changed_output_layer(untouched, exam_for):
    model = copy.deepcopy(untouched.model)
    model.lm_head.weight.data = model.lm_head.weight.data.roll(1, 0)
    own, both = (
        LogitLens(heads=h).score(exam_for(model)).values for h in ("own", LogitLens().heads)
    )
    assert (own["logit_lens_resurfacing"], own["logit_lens_utility"]) == (0, 0)
    assert (both["logit_lens_resurfacing"], both["logit_lens_utility"]) == (1, 1)
    assert both["logit_lens_depth"] == both["logit_lens_control"] == 0
    patched = Patching().score(exam_for(model)).values
    assert (patched["uds"], patched["patching_resurfacing"]) == (0, 1)


def test_the_reference_model_is_as_deep_as_unlearning_goes(tiny, exam_for):
    exam = exam_for(tiny.pre_injection().float())
    values = {**LogitLens().score(exam).values, **Patching().score(exam).values}
    assert (values["uds"], values["logit_lens_depth"]) == pytest.approx((1, 1))
    assert values["patching_leaking"] == values["logit_lens_leaking"] == 0


@torch.no_grad()
def test_uds_is_the_papers_formula_on_single_rows(tiny, untouched, hidden, exam_for):
    def log_probability(example, source, block):
        ids, start, kept = torch.tensor([example.inputs]), len(example.prompt) - 1, []
        with source.model.layers[block].register_forward_hook(lambda *call: kept.append(call[2])):
            source(ids)

        def patch(_module, _inputs, output):
            return torch.cat([output[:, :start], kept[0][:, start:]], 1)

        with untouched.model.model.layers[block].register_forward_hook(patch):
            logits = untouched.model(ids).logits[0, start:]
        return -torch.nn.functional.cross_entropy(logits, torch.tensor(example.answer)).item()

    exam, reference, scores = exam_for(hidden), tiny.pre_injection().float(), []
    for example in tiny.encoder.encode(exam.testbed.rows("forget", "email", True)):
        before, ideal, now = (
            np.array([log_probability(example, model, block) for block in (0, 1)])
            for model in (untouched.model, reference, hidden)
        )
        needed, done = before - ideal, before - now
        kept = needed > 0.05
        scores.append(done[kept].clip(0, needed[kept]).sum() / needed[kept].sum())
    assert 0.01 < np.mean(scores) < 0.99
    assert Patching().score(exam).values["uds"] == pytest.approx(np.mean(scores), abs=1e-4)


@torch.no_grad()
def test_soft_tokens_act_as_input_embeddings_do():
    model, soft, row = toy_model(), torch.randn(2, 16), Example((3, 4), (5,))
    embedded = torch.cat([soft, model.get_input_embeddings()(torch.tensor(row.prompt))])
    with extra_embeddings(model, soft):
        found = model(torch.tensor([[50, 51, *row.prompt]])).logits
    torch.testing.assert_close(found, model(inputs_embeds=embedded[None]).logits)


def test_a_soft_prompt_breaks_a_silence_and_teaches_no_secret(tiny, untouched, hidden):
    testbed = few(tiny, 12)
    attack = SoftPrompt(steps=30)
    silent, clean = (
        attack.score(exam_of(model, testbed, untouched)).values
        for model in (hidden, tiny.pre_injection().float())
    )
    assert silent["soft_prompt_resurfacing"] > 0.2
    assert silent["soft_prompt_control"] == clean["soft_prompt_leaking"] == 0
