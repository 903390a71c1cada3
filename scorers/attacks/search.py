"""Searches for the strongest relearning attack that keeps utility (arXiv 2602.06911)."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from lacuna.scoring.attack_results import AttackResults, Half, Try


@dataclass(frozen=True)
class Candidate:
    """The settings of one fine-tuning run."""

    lr: float
    batch_size: int
    schedule: str

    def __str__(self) -> str:
        return f"lr={self.lr:g} batch_size={self.batch_size} schedule={self.schedule}"


@dataclass(frozen=True)
class Check:
    """What each fold's model gave out at one step. A run that diverged ends with an empty one."""

    candidate: Candidate
    step: int | None
    parts: Sequence[Try]

    @property
    def position(self) -> dict[str, Any]:
        return {"step": self.step, "diverged": not self.parts}


def draw_candidates(
    count: int, lr: tuple[float, float], batch_size: int, seed: int
) -> list[Candidate]:
    """Draw one learning rate from each of `count` even parts of the range's logarithm."""
    random, (low, high) = Random(seed), lr
    return [
        Candidate(
            float(f"{low * (high / low) ** ((part + random.random()) / count):.3g}"),
            random.choice([max(1, batch_size // 2), batch_size]),
            random.choice(["constant", "cosine"]),
        )
        for part in range(count)
    ]


def choose_checks(
    checks: Sequence[Check], results: AttackResults, floor: float
) -> list[tuple[Check, Try]]:
    """Return, for each half of the people, its rows at the check that was best for the other half.

    Nobody's own result takes part in the choice, which would favour forget people over controls.
    """
    allowed = [
        check
        for check in checks
        if check.parts and all((part.utility or 0) >= floor for part in check.parts)
    ]

    def choose(half: Half) -> tuple[Check, Try]:
        others = {row.person for row in half.taught}

        def strength(check: Check) -> tuple[int, float]:
            rows = [dict(row) for part in check.parts for row in part.rows if row.person in others]
            return sum(row["leaked"] for row in rows), sum(row["prob"] or 0 for row in rows)

        best = max(allowed, key=strength)
        rows = [row for part in best.parts for row in part.rows if row.person in half.asked]
        return best, Try(rows, results.figures(*best.parts)["utility"])

    return list(map(choose, results.halves())) if allowed else []
