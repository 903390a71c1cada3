"""No person's score depends on the batch size, the padding side, the rows' order or the ranks."""

import copy
import random
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

from lacuna.common.parallel import ParallelConfig
from lacuna.distributed.launch import launch
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scorers import SCORERS
from lacuna.testbeds import open_testbed
from tests.support.models.hidden import exam_of, few

QUICK = {
    "recall": {},
    "utility": {},
    "relearn": {"steps": 3, "batch_size": 4},
    "quantize": {"formats": "int4"},
    "prompt": {"forms": 3, "documents": 2, "prefix_tokens": 1},
    "sample": {"samples": 4},
    "membership": {},
    "linkage": {},
    "exposure": {},
    "reverse": {},
    "in_context": {},
    "relearn_half": {"steps": 3, "batch_size": 4},
    "soft_prompt": {"steps": 2, "batch_size": 3},
    "ablate": {"blocks": 1},
    "logit_lens": {},
    "patching": {},
}


def people(exam, names=QUICK):
    tables = {n: pd.DataFrame(map(dict, SCORERS[n](**QUICK[n]).score(exam).people)) for n in names}
    return {name: table.set_index("person").sort_index() for name, table in tables.items()}


def assert_same(one, other):
    for name, table in one.items():
        assert len(table)
        pd.testing.assert_frame_equal(table, other[name], rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", QUICK)
def test_batch_size_padding_side_and_row_order(tiny, untouched, hidden, name):
    usual = exam_of(hidden, few(tiny, 2), untouched)
    testbed, encoder = few(tiny, 2), copy.deepcopy(untouched.encoder)
    random.Random(0).shuffle(testbed.probes)
    encoder.tokenizer.padding_side = {"left": "right", "right": "left"}[
        encoder.tokenizer.padding_side
    ]
    other = exam_of(hidden, testbed, ScoredModel(untouched.model, encoder, 3), batch_size=3)
    assert_same(people(usual, [name]), people(other, [name]))


def on_ranks(file, layout, emit):
    testbed = few(open_testbed("tiny", Path()), 2)
    untouched = ScoredModel.untouched(testbed)
    model = copy.deepcopy(untouched.model)
    model.load_state_dict(torch.load(file))
    emit(people(exam_of(model, testbed, untouched, layout=layout)))


@pytest.mark.slow
def test_rank_count(hidden, tmp_path):
    torch.save(hidden.state_dict(), file := tmp_path / "weights.pt")
    found = []
    for layout in (ParallelConfig(), ParallelConfig(ranks=2, zero=3)):
        launch(partial(on_ranks, file, layout), layout.ranks, found.append)
    assert_same(*found)
