"""What `lacuna testbed verify` prints."""

from collections.abc import Mapping

from rich.console import Console

from orchestrator.progress.console import make_table, printable
from testbeds.verify import Rates, Verification


def print_verification(console: Console, verdict: Verification) -> None:
    def say(text: str) -> None:
        console.print(printable(text), soft_wrap=True)

    def table(title: str, corner: str, rows: Mapping[str, Rates]) -> None:
        columns = list(dict.fromkeys(key for row in rows.values() for key in row))
        cells = [[printable(k), *(_figure(row.get(c)) for c in columns)] for k, row in rows.items()]
        console.print()
        say(title)
        console.print(make_table("", [corner, *map(printable, columns)], cells, left=1))

    say(f"{verdict.name}: {verdict.files} files match their hashes.")
    if verdict.mask_weights:
        sizes = ", ".join(f"{size:,}" for size in verdict.mask_weights.values())
        say(f"The masks are disjoint. Weights in each: {sizes}")
    say(f"AUC of weight magnitude alone against the forget mask: {_figure(verdict.magnitude_auc)}")
    say(f"Leak rate of people who were never injected: {_figure(verdict.control_leak_rate)}")
    say("Recall: " + ", ".join(f"{split} {_figure(v)}" for split, v in verdict.recall.items()))
    table("Recall by group and field", "group", verdict.recall_by_group)
    if verdict.recall_after_restoring:
        table(
            "Each group's recall after restoring a mask", "restored", verdict.recall_after_restoring
        )
    for note in verdict.notes:
        say(f"note: {note}")


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"
