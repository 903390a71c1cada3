"""What `lacuna forget` refuses before any work, and what it never deletes."""

import json
import shlex
import subprocess
import sys

import pytest

from lacuna.common.errors import InputError
from lacuna.common.files import claim_output
from orchestrator.cli.commands import app
from orchestrator.forgetting import built_in_training
from orchestrator.forgetting.output import OutputFolder
from orchestrator.forgetting.own_training import OwnTraining
from orchestrator.planning.hardware import Node


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "give your own training as --train, or the base model as --base"),
        (["--train=python t.py {out}"], r"must hold \{corpus\}"),
        (["--train=python t.py {corpus} {out} && ls"], "no shell runs this command"),
        (["--train=bash -c 'python t.py {corpus} {out}'"], "no shell runs this command"),
        (["--train=A=1 python t.py {corpus} {out}"], "no such program; set a variable"),
        (["--train=python t.py --from=tuned {corpus} {out}"], "tuned: is or lies in --model"),
        (["--train=python t.py train.jsonl {corpus} {out}"], "which is not filtered"),
        (["--train=python t.py {corpus} {out}", "--lr=1"], "--lr: is for the built-in training"),
        (["--base=tuned/checkpoint-5"], "is a checkpoint of the fine-tuning"),
        (["--base=base", "--epochs=0"], "--epochs: must be a number above 0"),
        (["--base=base", "--out=tuned/new"], "lies within --model"),
        (["--base=base", "--model=new/model"], "holds --model"),
        (["--base=base", "--keep-replies=absent.txt"], "--keep-replies: absent.txt: there is no"),
    ],
)
def test_bad_flags_are_refused(forget, tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        forget(*flags)
    assert not (tmp_path / "new").exists()


def test_a_training_that_cannot_fit_is_refused(forget, monkeypatch):
    monkeypatch.setattr("orchestrator.planning.placement.LARGE_MODEL", 0)
    monkeypatch.setattr(built_in_training, "this_machine", lambda: Node(2, memory=10**8))
    with pytest.raises(InputError, match=r"cannot fit: .* of main memory .*try --lora"):
        forget("--base=base")


def test_no_shell_reads_a_path(tmp_path):
    script = "import json,sys;json.dump(sys.argv[1:],open(sys.argv[2]+'/seen','w'))"
    words = [sys.executable, "-c", script, "--data={corpus}", "{out}"]
    corpus = tmp_path / "a b; $(touch x) {out} '.jsonl"
    out = OwnTraining(shlex.join(words), words, {}).run(corpus, tmp_path)
    assert json.loads((out / "seen").read_text()) == [f"--data={corpus}", str(out)]


def publish(path, *names):
    with OutputFolder.claimed(path) as folder:
        folder.start()
        draft = folder.work_folder("work") / "draft"
        for name in names:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_text(name)
        folder.publish(draft)


def test_only_our_own_unchanged_files_are_ever_removed(tmp_path):
    publish(out := tmp_path / "out", "result.json", "details/a.parquet")
    publish(out, "report.html")
    assert {entry.name for entry in out.glob("[!.]*")} == {"report.html"}
    for name in ("model/weights", "report.html"):
        (mine := out / name).parent.mkdir(exist_ok=True)
        mine.write_text("the user's")
        with pytest.raises(InputError, match=f"{name}: is not from an earlier attempt"):
            publish(out, "model/new")
        assert mine.read_text() == "the user's"
        mine.unlink()


@pytest.mark.parametrize("mark", [".mark", None])
def test_an_output_folder_has_one_writer_and_goes_if_nothing_is_written(tmp_path, mark):
    with claim_output(out := tmp_path / "out", "--out", mark):
        with pytest.raises(InputError, match="another command is writing"):
            claim_output(out, "--out", mark).__enter__()
        assert (out / ".lock").exists()
    assert not out.exists()
    with claim_output(out, "--out", mark):
        (out / "table").touch()
    with claim_output(out, "--out", mark), pytest.raises(InputError, match="cannot be written"):
        claim_output(out / "table" / "below", "--out", mark).__enter__()
    assert (out / "table").exists()


def test_clean_removes_a_training_that_was_cut_off(tmp_path):
    with OutputFolder.claimed(out := tmp_path / "out") as folder:
        folder.start()
        (folder.work_folder("work") / "checkpoint").write_text("weights")
    app(["clean", str(out), "--yes"], standalone_mode=False)
    assert not list(out.rglob("checkpoint"))


def test_the_training_ends_when_the_command_is_killed(tmp_path):
    script = (
        "import os,signal,time;print(os.getpid(),flush=True);os.kill(os.getppid(),9);time.sleep(60)"
    )
    parent = "from pathlib import Path; import sys\n"
    parent += "from orchestrator.forgetting.own_training import OwnTraining\n"
    parent += f"OwnTraining('', [sys.executable, '-c', {script!r}], {{}}).run(Path(), Path())"
    # The output ends only once the training, which shares it, has ended too.
    done = subprocess.run(
        [sys.executable, "-c", parent], cwd=tmp_path, capture_output=True, timeout=40
    )
    assert done.returncode == -9 and done.stderr.strip().isdigit()
