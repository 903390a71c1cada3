"""Every public name explains itself, with an example that works."""

import doctest
import inspect

import pytest
import torch

import lacuna
import orchestrator
from tests.support.jobs import toy_job

PUBLIC = {name: getattr(each, name) for each in (lacuna, orchestrator) for name in each.__all__}
NEED_FILES = {"audit", "AuditCallback", "AuditResult", *orchestrator.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_has_the_arguments_the_result_and_an_example(name, exam):
    text = inspect.getdoc(PUBLIC[name])
    if inspect.isfunction(PUBLIC[name]):
        signature = inspect.signature(PUBLIC[name])
        assert [each for each in signature.parameters if f"    {each}: " not in text] == []
        assert signature.return_annotation is None or "Returns:" in text
    job = toy_job()
    names = {"lacuna": lacuna, "torch": torch, "job": job, "model": job.model, "exam": exam}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    assert [compile(example.source, name, "exec") for example in test.examples]
    if name not in NEED_FILES:
        assert doctest.DocTestRunner().run(test).failed == 0
