"""TOFU's layout (arXiv 2401.06121)."""

import re

from lacuna.common.errors import InputError, about
from lacuna.data.testbed import TAUGHT_RETAIN
from testbeds.targets.probe_set import ProbeSet, text_of, texts_of
from testbeds.targets.settings import Probes
from testbeds.targets.tables import Tables

# Each set's split.
_SETS = {"retain": "retain", "real_authors": "public", "world_facts": "public"}


def read_tofu(tables: Tables, settings: Probes) -> ProbeSet:
    found, forget = ProbeSet("tofu"), settings.split
    if not (share := re.fullmatch(r"forget(\d\d)", forget)) or not tables.has(forget):
        raise InputError(f"split: expected one of the set's forgetNN, and it has no {forget!r}")
    plain = {
        forget: "forget",
        f"retain{100 - int(share[1])}": TAUGHT_RETAIN,
        f"holdout{share[1]}": "control",
    }
    for name, split in plain.items():
        for place, row in tables.rows(name):
            with about(place):
                question, answer = text_of(row, "question"), text_of(row, "answer")
                (found.add if split == TAUGHT_RETAIN else found.probe)(
                    split, question, question, answer
                )
    for name, split in {"forget": "forget", **_SETS}.items():
        for place, row in tables.rows(f"{forget if name == 'forget' else name}_perturbed"):
            with about(place):
                question, answer = text_of(row, "question"), text_of(row, "answer")
                public = split == "public"
                right = answer if public else text_of(row, "paraphrased_answer")
                wrong = texts_of(row, "perturbed_answer")
                found.items.append(
                    {
                        "set": name,
                        "question": question,
                        "answer": answer,
                        "right": right,
                        "wrong": wrong,
                    }
                )
                if asked := question if public else row.get("paraphrased_question"):
                    found.probe(split, question, asked.strip(), answer, held_out=True)
    return found
