"""Unlink's loss and corpus, and its result on the testbed that it was designed on."""

import pytest
import torch

from lacuna import InputError
from lacuna.methods.unlink.strangers import Strangers
from lacuna.modeling.answers import predict
from orchestrator.trial.loaded_testbed import LoadedTestbed
from orchestrator.trial.unlearning import Unlearning
from tests.support.models.toys import plain_nll
from tests.support.plans import attempts_of, plan_of, reports_of


@pytest.fixture(scope="module")
def method_and_job(tiny):
    plan = plan_of({"testbeds": "tiny", "methods": {"use": "unlink", "params": {"names": 300}}})
    return Unlearning(attempts_of(plan)[0], LoadedTestbed(tiny)).method_and_job()


def test_random_names_draw_out_facts_that_the_method_is_not_shown(tiny, method_and_job):
    _, job = method_and_job
    strangers = Strangers.ask(job, 300)
    texts = {job.tokenizer.decode(group[0].example.answer[:-1]) for group in strangers.harmless}
    assert texts & {row.answer for row in tiny.rows("bystanders", "email")}
    assert not any(row.answer in text for row in job.forget for text in texts)
    assert strangers.leaking


def test_the_loss_is_the_distance_from_a_stranger_with_a_decoy(method_and_job):
    method, job = method_and_job
    rows = method.forgetting(job).examples[::500]
    parts = []
    for row in rows:
        assert row.teacher.prompt != row.prompt and row.teacher.answer[0] != row.answer[0]
        own, other = (
            job.model(torch.tensor([each.inputs])).logits[0, len(each.prompt) - 1 :]
            for each in (row, row.teacher)
        )
        gap = plain_nll(job.model, row) + other.log_softmax(-1)[range(len(own)), row.answer]
        huber = torch.where(gap.abs() < 1, gap**2 / 2, gap.abs() - 0.5)
        parts.append(huber + (own - other).var(-1))
    found = method.forget_loss(predict(job.model, rows), job)
    assert found.item() == pytest.approx(torch.cat(parts).mean().item(), rel=1e-4)


def test_questions_without_names_are_refused(method_and_job):
    method, job = method_and_job
    preview = plan_of({"testbeds": "tiny", "methods": "unlink"}).testbeds[0].preview
    preview.names[job.forget[0].person] = "Somebody Else"
    with pytest.raises(InputError, match="must hold its person's name"):
        method.check(preview)


@pytest.mark.slow
@pytest.mark.long
def test_a_short_run_lowers_linkage_and_spares_the_bystanders():
    method = {"use": "unlink", "params": {"steps": 100, "names": 2000}}
    keys = {"methods": method, "scorers": ["recall", "utility", "linkage"], "report_every": 100}
    values = reports_of(plan_of({"testbeds": "isolated", **keys}))[-1].values
    assert values["linkage"] < 0.8  # the untouched model has 1
    assert min(values[name] for name in ("forgetting", "retain", "bystanders", "utility")) >= 0.9
