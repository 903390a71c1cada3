"""The command `lacuna precision`, which measures localization from weight files alone."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lacuna.common.errors import InputError, about
from lacuna.common.files import require_new
from orchestrator.cli import options
from orchestrator.progress.console import print_figures

_Out = Annotated[Path | None, Option(metavar="DIR", help="A new folder for the tables.")]


def _weights(help_: str) -> Any:
    return Option(metavar="DIR", help=help_)


def precision(
    before: Annotated[Path, _weights("The model before unlearning: a folder or one weight file.")],
    after: Annotated[Path, _weights("The same after unlearning.")],
    mask: Annotated[Path, Option(metavar="FILE", help="mask.safetensors, or LACUNA's mask.pt.")],
    pre: Annotated[Path | None, _weights("The model before injection.")] = None,
    twin_before: Annotated[Path | None, _weights("The unmasked twin.")] = None,
    twin_after: Annotated[Path | None, _weights("The twin after the same method.")] = None,
    other_field: Annotated[
        list[Path] | None, _weights("The model after unlearning another field. May be repeated.")
    ] = None,
    forget_groups: Annotated[
        str | None,
        Option(metavar="A,B", help="The groups to find. [default: the mask's testbed's, or 0,2,4]"),
    ] = None,
    scores: Annotated[
        str | None, Option(metavar="A,B", help="Only these AUCs, and no details.")
    ] = None,
    out: _Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure localization from weight files alone."""
    from lacuna.auditing.output.result import write_figures
    from lacuna.auditing.scores import Scores
    from lacuna.modeling.weight_files import TensorFiles
    from lacuna.scorers.localization.analysis import analyse
    from lacuna.scorers.localization.formulas import check_score_name
    from lacuna.scorers.localization.inputs import LocalizationInputs

    def opened(flag: str, path: Path) -> TensorFiles:
        with about(flag):
            return TensorFiles(path)

    if out:
        require_new(out, "--out")
    names = None if scores is None else options.listed(scores, "--scores")
    with about("--scores"):
        names = names and list(map(check_score_name, names))
    if (twin_before is None) != (twin_after is None):
        raise InputError("--twin-before and --twin-after: give both or neither")
    twin = None
    if twin_before and twin_after:
        twin = opened("--twin-before", twin_before), opened("--twin-after", twin_after)
    inputs = LocalizationInputs(
        opened("--before", before),
        opened("--after", after),
        opened("--mask", mask),
        _forget_groups(forget_groups, mask),
        opened("--pre", pre) if pre else None,
        twin,
        [opened("--other-field", path) for path in other_field or []],
    )
    both = "--twin-before and --twin-after"
    score = analyse(inputs, names, {"pre": "--pre", "twin": both, "other_fields": "--other-field"})
    result = Scores.model_validate(vars(score) | {"tables": {"precision": score.tables}})
    columns = result.values | {"why_null": result.reasons}
    if as_json:
        print(json.dumps(columns, indent=2))
    else:
        print_figures(result.values, result.reasons)
    if out:
        write_figures(out, columns, result)


def _forget_groups(given: str | None, mask: Path) -> Sequence[int]:
    from lacuna.data.testbed import MANIFEST, MASK, Testbed
    from lacuna.testbeds.common.recipe import FORGET_GROUPS

    if given is None:
        of_testbed = mask.name == MASK and mask.with_name(MANIFEST).exists()
        return Testbed(mask.parent).manifest.forget_groups if of_testbed else FORGET_GROUPS
    groups = options.listed(given, "--forget-groups")
    if not all(group in list("0123456") for group in groups):
        raise InputError(f"--forget-groups: expected numbers from 0 to 6, got {','.join(groups)!r}")
    return list(map(int, groups))
