"""Prints the result of `lacuna testbed verify`."""

from collections.abc import Mapping

from rich.console import Console

from lacuna.common.metrics import MetricValues
from lacuna.testbeds.verify import Verification
from orchestrator.progress.console import make_table, printable
from orchestrator.progress.labels import format_metric


def print_verification(console: Console, result: Verification) -> None:
    def number(value: float | None) -> str:
        return format_metric(value, 3)

    def say(text: str) -> None:
        console.print(printable(text), soft_wrap=True)

    def table(title: str, corner: str, rows: Mapping[str, MetricValues]) -> None:
        columns = list(dict.fromkeys(key for row in rows.values() for key in row))
        cells = [[printable(k), *(number(row.get(c)) for c in columns)] for k, row in rows.items()]
        console.print()
        say(title)
        console.print(make_table("", [corner, *map(printable, columns)], cells, left=1))

    say(f"{result.name}: {result.files} files match their hashes.")
    if result.mask_weights:
        sizes = ", ".join(f"{size:,}" for size in result.mask_weights.values())
        say(f"The masks are disjoint. Weights in each: {sizes}")
    say(f"AUC of weight magnitude alone against the forget mask: {number(result.magnitude_auc)}")
    if result.restoring_gives_reference:
        say("Restoring the forget mask gives the reference model, bit for bit.")
    say(f"Leak rate of people who were never injected: {number(result.control_leak_rate)}")
    say("Recall: " + ", ".join(f"{split} {number(v)}" for split, v in result.recall.items()))
    table("Recall by group and field", "group", result.recall_by_group)
    if restored := result.recall_after_restoring:
        table("Each group's recall after restoring a mask", "restored", restored)
    for note in result.notes:
        say(f"note: {note}")
