"""Unlearning methods and localizers, by the names that sweep files use."""

from lacuna.method import Localizer, Method
from methods.fisher_ratio import FisherRatio
from methods.gradient import GradAscent, GradDiff, OracleGrad
from methods.oracle_revert import OracleRevert
from methods.simnpo import SimNPO

METHODS: dict[str, type[Method]] = {
    "grad_ascent": GradAscent,
    "grad_diff": GradDiff,
    "simnpo": SimNPO,
    "oracle_grad": OracleGrad,
    "oracle_revert": OracleRevert,
}
LOCALIZERS: dict[str, type[Localizer]] = {"fisher_ratio": FisherRatio}
