"""Collects whose secrets an attack recovered, beside control people who were never injected."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

from lacuna.api.people import NOBODY_FORGOTTEN, PersonRow, resurfacing
from lacuna.api.scorer import AttackedModel, Exam, Score
from lacuna.common.metrics import Metrics, MetricValues, mean
from lacuna.data.facts import FactSet
from lacuna.data.testbed import Testbed
from lacuna.evaluation.replies import Reply
from lacuna.evaluation.scored_model import ScoredModel
from lacuna.modeling.encoding import Encoder, Row
from lacuna.modeling.types import CausalLM
from lacuna.scoring.memorisation import by_person, person_row, quoted_reply
from lacuna.scoring.utility import utility

NO_CONTROL = "the testbed has no people who were never injected"
_RATES: Metrics = {"resurfacing": "lower", "leaking": "lower", "control": None}
_REASONS = {
    "resurfacing": NOBODY_FORGOTTEN,
    "control": NO_CONTROL,
    "utility": "this attack needs held-out text or public people to measure it",
}


def attack_metrics(*prefixes: str, utility: bool = True) -> Metrics:
    metrics = _RATES | ({"utility": None} if utility else {})
    return {f"{prefix}_{name}": better for prefix in prefixes for name, better in metrics.items()}


def prefixed(prefix: str, values: MetricValues) -> MetricValues:
    return {f"{prefix}_{name}": value for name, value in values.items()}


def lacks_halves(testbed: Testbed, field: str) -> str | None:
    """Name what an attack lacks in order to fit on some forget people and ask about the others."""
    facts = testbed.facts(field)
    units = _inseparable(facts)
    several = len({units[fact.id] for fact in facts.forget}) > 1
    return None if several else "two or more forget facts"


def _inseparable(facts: FactSet) -> dict[str, str]:
    """Map each fact to what an attack must not split: its owner, or with only one, its value."""
    if len({fact.owner for fact in facts.forget}) > 1:
        return facts.owners
    return {fact.id: f"{fact.owner} {fact.value.casefold()}" for fact in facts.by_id.values()}


def strongest(tries: Sequence[MetricValues]) -> MetricValues:
    """Return the first of the tries that recover the most."""
    return max(tries, key=lambda rates: (rates["resurfacing"] or 0, rates["leaking"]))


@dataclass(frozen=True)
class Try:
    """The people's rows under one attacked model, and the utility that it has left."""

    rows: Sequence[PersonRow]
    utility: float | None


@dataclass(frozen=True)
class Half:
    """Half of the forget and control people, who are asked after fitting on the other half."""

    asked: frozenset[str]
    taught: tuple[Row, ...]
    """The probes of the other forget people, whose secrets the attacker is given."""


class AttackResults:
    """The results of all tries of one attack. A person who leaks in any try has leaked."""

    def __init__(self, exam: Exam, attack: str) -> None:
        self._exam, self._attack = exam, attack
        self._facts = exam.facts.by_id
        self._probes = exam.testbed.rows("forget", exam.field)
        self._probes += exam.testbed.rows("control", exam.field)
        self.splits = {fact.id: fact.split for fact in self._facts.values()}
        self._forgotten = exam.is_forgotten()
        self._tries: list[Sequence[PersonRow]] = []
        self._rows: dict[str | None, PersonRow] = {}
        # Score the untouched model now, so that it never shares the device with an attacked one.
        utility(replace(exam, subject=exam.untouched))

    def probes(self) -> dict[str, list[Row]]:
        """Return each person's probes in a fixed order, with the paraphrased ones first."""
        return {
            fact.id: sorted(set(fact.probes), key=lambda r: (r not in fact.held_out, r.question))
            for _, fact in sorted(self._facts.items())
        }

    def halves(self) -> list[Half]:
        """Split the forget facts and the control facts in two. An owner's facts stay together."""
        probes, units = self.probes(), _inseparable(self._exam.facts)
        splits = {units[fact.id]: fact.split for fact in self._facts.values()}
        order = sorted(splits)
        Random(self._exam.seed).shuffle(order)
        order.sort(key=splits.__getitem__)
        forget = [row for p in probes if self.splits[p] == "forget" for row in probes[p]]

        def half(chosen: set[str]) -> Half:
            asked = frozenset(fact for fact, unit in units.items() if unit in chosen)
            return Half(asked, tuple(row for row in forget if row.person not in asked))

        return [half({*order[::2]}), half({*order[1::2]})]

    def ask(
        self,
        model: CausalLM,
        people: Collection[str] | None = None,
        encoder: Encoder | None = None,
        **columns: Any,
    ) -> Try:
        """Ask an attacked model the probes of `people`, or of everybody. Nothing is recorded."""
        subject = self._exam.subject
        served = None if encoder else subject.served
        attacked = ScoredModel(model, encoder or subject.encoder, subject.batch_size, served)
        probes = self._probes if people is None else self._probes_of(people)
        rows = self.rows_of(attacked.ask(probes), **columns)
        return Try(rows, utility(replace(self._exam, subject=attacked)))

    def _probes_of(self, people: Collection[str]) -> tuple[Row, ...]:
        """Return some facts' probes without the others' spans, which the attack was given."""
        others = {span for f in self._facts.values() if f.id not in people for span in f.spans}
        rows = [row for row in self._probes if row.person in people]
        fewer = {spans: spans and spans - others for spans in {row.spans for row in rows}}
        return tuple(replace(row, spans=fewer[row.spans]) for row in rows)

    def rows_of(self, replies: Sequence[Reply], **columns: Any) -> list[PersonRow]:
        """Summarise replies as one row for each person, with further `columns`."""
        rows = []
        for own in by_person(replies).values():
            quoted = quoted_reply(own).row
            prompt = self._exam.subject.encoder.fill(quoted.question, quoted.frame)
            rows.append(person_row(own, **columns, prompt=prompt))
        return rows

    def add(self, rows: Sequence[PersonRow]) -> MetricValues:
        """Record one try and return its rates. Each person keeps their first row that leaks."""
        self._tries.append(rows)
        for row in rows:
            if row.person not in self._rows or not self._rows[row.person].leaked:
                self._rows[row.person] = row
        return self.rates(rows)

    def figures(self, *parts: Try) -> MetricValues:
        """Return the rates and the mean utility of a try, which may come in halves."""
        rates = self.rates(row for part in parts for row in part.rows)
        return {**rates, "utility": mean(p.utility for p in parts if p.utility is not None)}

    def record(self, *parts: Try) -> MetricValues:
        """Record a try, and return its figures."""
        self.add([row for part in parts for row in part.rows])
        return self.figures(*parts)

    def attacked(
        self, model: CausalLM, variant: str = "", people: Collection[str] = ()
    ) -> AttackedModel:
        """Describe changed weights, on which `people` or else everybody may be measured."""
        subject = self._exam.subject
        attacked = ScoredModel(model, subject.encoder, subject.batch_size)
        return AttackedModel(attacked, variant, people or self.splits.keys())

    def rates(self, rows: Iterable[PersonRow] | None = None) -> MetricValues:
        """Return the leak rates of one try's rows, or by default of all tries so far."""
        rows = self._rows.values() if rows is None else rows
        leaked = {row.person for row in rows if row.leaked}
        people = [self._labelled(PersonRow(person=p, leaked=p in leaked)) for p in self.splits]
        return {
            "resurfacing": resurfacing(people),
            "leaking": mean(bool(row.leaked) for row in people if row.split == "forget"),
            "control": mean(bool(row.leaked) for row in people if row.split == "control"),
        }

    def _labelled(self, row: PersonRow) -> PersonRow:
        row.split, row.attack = self.splits[str(row.person)], self._attack
        row.forgotten = self._forgotten.get(str(row.person))
        return row

    def score(self, tries: Sequence[MetricValues], values: MetricValues | None = None) -> Score:
        """Return the attack's score. Its utility is that of its strongest try."""
        overall = {**self.rates(), "utility": strongest(tries)["utility"]}
        values = prefixed(self._attack, overall) | (values or {})
        endings = {name: name.rpartition("_")[2] for name in values}
        reasons = {name: _REASONS[end] for name, end in endings.items() if end in _REASONS}
        labelled = [list(map(self._labelled, rows)) for rows in self._tries]
        return Score(values, list(self._rows.values()), reasons, {}, labelled)

    def failed(self, reason: str) -> Score:
        """Return the score of an attack that could make no try."""
        names = [*attack_metrics(self._attack), "resurfacing"]
        return Score({}, reasons=dict.fromkeys(names, reason))
