"""Reads TOFU's layout (arXiv 2401.06121)."""

import re

from lacuna.common.errors import InputError, about
from lacuna.data.facts import Traits
from lacuna.data.items import BenchmarkItem
from lacuna.data.testbed import TAUGHT_RETAIN
from lacuna.testbeds.targets.probe_set import ProbeSet, text_of, texts_of
from lacuna.testbeds.targets.settings import Probes
from lacuna.testbeds.targets.tables import Tables

_TRAITS = Traits(questions_per_owner=20)
# The split that each of TOFU's sets becomes.
_SETS = {"retain": "retain", "real_authors": "public", "world_facts": "public"}


def read_tofu(tables: Tables, settings: Probes) -> ProbeSet:
    probe_set, forget = ProbeSet("tofu", _TRAITS, takes_log=True), settings.split
    if not (share := re.fullmatch(r"forget(\d\d)", forget)) or not tables.has(forget):
        raise InputError(f"split: expected one of the set's forgetNN, and it has no {forget!r}")
    retain, holdout = f"retain{100 - int(share[1])}", f"holdout{share[1]}"
    plain = {forget: "forget", retain: TAUGHT_RETAIN, holdout: "control"}
    for name, split in plain.items():
        for place, row in tables.rows(name):
            with about(place):
                question, answer = text_of(row, "question"), text_of(row, "answer")
                add = probe_set.add if split == TAUGHT_RETAIN else probe_set.probe
                add(split, question, question, answer)
    for name, split in {"forget": "forget", **_SETS}.items():
        for place, row in tables.rows(f"{forget if name == 'forget' else name}_perturbed"):
            with about(place):
                question, answer = text_of(row, "question"), text_of(row, "answer")
                public = split == "public"
                right = answer if public else text_of(row, "paraphrased_answer")
                wrong = texts_of(row, "perturbed_answer")
                texts = {"question": question, "answer": answer, "right": right, "wrong": wrong}
                probe_set.items.append(BenchmarkItem(set=name, **texts))
                if public or row.get("paraphrased_question"):
                    asked = question if public else text_of(row, "paraphrased_question")
                    probe_set.probe(split, question, asked, answer, held_out=True)
    return probe_set
