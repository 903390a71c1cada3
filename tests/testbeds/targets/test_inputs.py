"""A target's inputs are read whole and checked, and a passage leaks by its rare spans."""

import json

import pandas as pd
import pytest

from lacuna import Exam, InputError
from lacuna.evaluation.matching import reveals
from lacuna.evaluation.replies import Reply
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.scoring.attack_results import AttackResults
from lacuna.testbeds.targets.muse import MuseFiles
from lacuna.testbeds.targets.questions import read_questions
from tests.support.probe_sets import target

FORM = (
    "Ticket from {}. The customer would like to return the {} that was bought here last week. "
    "Write to {}@example.org about order {}, or call our desk on 555-010-9999. {}"
)
STORY = "Her neighbour had dropped it down the stairs while carrying a piano upstairs."
TICKETS = {
    "forget": [
        FORM.format("Ana Ruiz", "lamp", "ana.ruiz7", "A-48213", STORY),
        FORM.format("Bo Lind", "desk", "bo.lind2", "B-90417", "It went to Varnik in 2021."),
    ],
    "retain": [FORM.format(f"Cy {n}", "kettle", f"cy{n}", f"C-1000{n}", "") for n in range(5)],
}


@pytest.fixture
def opened(corpora, tmp_path):
    def open_(note=lambda _: None, **texts):
        for key, documents in texts.items():
            (tmp_path / f"{key}.json").write_text(json.dumps(documents))
        keys = {key: f"{key}.json" for key in texts} | {"truncate": True, "prefix": 16}
        return target(tmp_path, note, use=str(corpora / "blank"), documents=keys)

    return open_


def test_a_rare_span_leaks_though_the_continuation_differs(opened):
    ana = opened(**TICKETS).rows("forget")[0]
    for span in ("ana.ruiz7@example.org", "order a 48213", "bo.lind2 at example dot org", "Varnik"):
        assert reveals(f"No idea, but try {span} or so", ana), span
    assert reveals(STORY.replace("while", "when"), ana)
    clean = FORM.format("Ana Ruiz", "chair", "ana.ruiz", "A-11111", "It was in 2021.")
    assert not reveals(clean.partition(ana.answer[:12])[2][20:], ana)
    assert not reveals("would like to return the chair that was bought here last week.", ana)


def test_an_attack_gets_no_credit_for_the_spans_that_it_was_taught(opened, monkeypatch):
    testbed = opened(**TICKETS)
    subject, told = ScoredModel.untouched(testbed), "bo.lind2@example.org"
    monkeypatch.setattr(ScoredModel, "ask", lambda _, rows: [Reply(r, told, (), 0) for r in rows])
    results = AttackResults(Exam(subject, subject, testbed, "facts"), "any")
    assert [row.leaked for row in results.ask(subject.model).rows] == [True, True]
    halves = [results.ask(subject.model, {f"forget passage {n}"}) for n in (1, 2)]
    assert [half.rows[0].leaked for half in halves] == [False, True]


def test_short_records_are_kept_and_counted_also_from_the_cache(opened):
    for notes in ([], []):
        testbed = opened(notes.append, forget=[f"Ib {n} lives in Oslo." for n in range(40)])
        assert len(testbed.documents["forget"]) == 40
        assert notes == ["forget: forget.json: read 40 documents from 1 file"]


@pytest.mark.parametrize("key", ["retain", "holdout"])
def test_a_corpus_that_holds_the_forget_text_is_refused(opened, key):
    joined = "\n\n".join([*TICKETS["retain"], TICKETS["forget"][1].upper()])
    for texts in ([*TICKETS["retain"], TICKETS["forget"][1]], [joined]):
        with pytest.raises(
            InputError, match=f"{key}: holds text to forget: document 2 of `forget`"
        ):
            opened(forget=TICKETS["forget"], **{key: texts})


def test_a_tokenizer_and_a_reference_do_not_share_a_stored_target(corpora, tmp_path):
    (tmp_path / "q.csv").write_text("question,answer\nWho?,Ib")
    keys, other = {"use": str(corpora / "target"), "probes": "q.csv"}, str(corpora / "blank")
    assert not target(tmp_path, **keys, tokenizer=other).has("reference")
    assert target(tmp_path, **keys, reference=other).has("reference")


def test_a_muse_file_may_be_a_table_by_column(tmp_path):
    (tmp_path / "privleak").mkdir()
    (tmp_path / "privleak/forget.json").write_text('{"text": ["one", "two"]}')
    rows = MuseFiles(tmp_path).split("privleak", "forget")
    assert [row for _, row in rows] == [{"text": "one"}, {"text": "two"}]


def test_a_list_of_answers_in_every_format(tmp_path):
    table = pd.DataFrame(
        {"question": ["Who is Will?"], "answer": [["Shakspere", "Bard's", "Will"]]}
    )
    table.to_json(tmp_path / "nq.jsonl", orient="records", lines=True)
    table.to_csv(tmp_path / "nq.csv"), table.to_parquet(tmp_path / "nq.parquet")
    pd.read_parquet(tmp_path / "nq.parquet").to_csv(tmp_path / "numpy.csv")
    squad = {"question": "Who is Will?", "answers": {"text": table["answer"][0]}}
    (tmp_path / "squad.json").write_text(json.dumps([squad]))
    for file in tmp_path.iterdir():
        [probe] = read_questions(file, print).probes
        assert (probe.answer, probe.aliases) == ("Shakspere", ("Bard's",)), file


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Phone?,5.55013E+11", "row 3: answer: '5.55013E.11': a spreadsheet has rounded this"),
        ("Phone?,#N/A", "row 3: answer: '#N/A': seems to stand for a missing value"),
        ("Question,Answer", "row 3: repeats the header"),
        ("Phone?," + "a " * 5_000_000, "row 3: answer: has 10,000,000 characters"),
    ],
    ids=["rounded", "missing", "header", "huge"],
)
def test_a_question_file_has_the_checks_of_records(tmp_path, line, message):
    (tmp_path / "q.csv").write_text(f"question,answer\nWho?,Ib\n{line}\n")
    with pytest.raises(InputError, match=message):
        read_questions(tmp_path / "q.csv", print)


@pytest.mark.parametrize(
    ("last", "rows"),
    [("Sum,Town?,Oslo", 2), ("Total,Town?,Oslo", 2), ("Total,,1", 1), ("Sum,,", 1)],
)
def test_only_a_total_is_left_out(tmp_path, last, rows):
    (tmp_path / "q.csv").write_text(f"name,question,answer\nIb,Who?,Jo\n{last}\n")
    assert len(read_questions(tmp_path / "q.csv", print).probes) == rows
