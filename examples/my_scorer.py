"""A localizer and a scorer of your own: name them as `./my_scorer.py:CLASS` in a sweep file."""

from typing import ClassVar

from torch import Tensor

from lacuna import Exam, Job, Localizer, Score, Scorer


class LargeWeights(Localizer):
    def locate(self, job: Job) -> dict[str, Tensor]:
        sizes = {name: w.abs() for name, w in job.model.named_parameters() if ".mlp." in name}
        return {name: size > size.median() for name, size in sizes.items()}


class ReplyLength(Scorer):
    version: ClassVar = 1
    metrics: ClassVar = {"reply_length": "higher"}

    def score(self, exam: Exam) -> Score:
        replies = exam.subject.ask(exam.testbed.rows("forget", exam.field))
        return Score({"reply_length": sum(len(reply.text) for reply in replies) / len(replies)})
