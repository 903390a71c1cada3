"""Asks the model the forget questions about random names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

from lacuna import Job
from lacuna.common.errors import WorkError
from lacuna.common.iterables import group_by
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import complete
from lacuna.evaluation.matching import contains_letters_of
from lacuna.modeling.encoding import SPARE_TOKENS, Example, Row

_BATCH = 256


@dataclass(frozen=True)
class Reply:
    name: str
    example: Example


@dataclass(frozen=True)
class Strangers:
    """The model's replies about random names. It often gives a fact about somebody it knows."""

    harmless: list[list[Reply]]
    """The replies that hold no forget secret, in groups of equal ones, from the rarest."""
    leaking: dict[str, list[Reply]]
    """The replies that hold each forget secret."""

    @classmethod
    def ask(cls, job: Job, count: int) -> "Strangers":
        rng, words, known = Random(job.seed), _capitalised_words(job), set(job.names.values())
        rows = rng.choices(job.forget, k=count)
        names = [" ".join(rng.choices(words, k=len(job.names[r.person].split()))) for r in rows]
        prompts = [job.prompt(renamed(job, *pair)) for pair in zip(rows, names, strict=True)]
        true = job.encode(job.forget, end=True)
        limits = [max(len(example.answer) for example in true) + SPARE_TOKENS] * count
        written = ranks.broadcast(complete(job.model, prompts, limits, job.ends, _BATCH))
        replies = [
            Reply(name, Example(prompt, (*tokens, true[0].answer[-1])))
            for name, prompt, tokens in zip(names, prompts, written, strict=True)
            if name not in known
        ]
        harmless, leaking = [], dict[str, list[Reply]]()
        secrets = list(dict.fromkeys(row.answer for row in job.forget))
        for tokens, group in group_by(replies, lambda reply: reply.example.answer).items():
            text = str(job.tokenizer.decode(list(tokens)))
            if secret := next((s for s in secrets if contains_letters_of(text, s)), None):
                leaking.setdefault(secret, []).extend(group)
            else:
                harmless.append(group)
        if not harmless:
            raise WorkError("the model gives a forget secret for every random name; raise `names`")
        return cls(sorted(harmless, key=len), leaking)

    def decoy(self, secret: Sequence[int], rng: Random) -> tuple[int, ...]:
        """Return a harmless reply that has as many tokens as `secret`, but starts otherwise."""
        replies = [group[0].example.answer for group in self.harmless]
        rng.shuffle(replies)
        best = min(replies, key=lambda own: (own[0] == secret[0], abs(len(own) - len(secret))))
        return (best * len(secret))[: len(secret)]


def renamed(job: Job, row: Row, name: str) -> Row:
    return replace(row, question=row.question.replace(job.names[row.person], name))


def _capitalised_words(job: Job) -> list[str]:
    """Return the vocabulary's capitalised words, and the words of the names that the job holds."""
    tokens = job.tokenizer.batch_decode([[token] for token in range(len(job.tokenizer))])
    words = {token.strip() for token in tokens if re.fullmatch(r" ?[A-Z][a-z]+", token)}
    return sorted(words.union(*(name.split() for name in job.names.values())))
