"""Unlearning methods and localizers, by the names that sweep files use."""

from lacuna import Localizer, Method
from lacuna.methods.alphaedit.method import AlphaEdit
from lacuna.methods.counterfactual import CFT, CFTNoConf, Refusal
from lacuna.methods.distillation import CEU, UNDIAL
from lacuna.methods.gradient import WGA, GradAscent, GradDiff, OracleGrad, SatImp
from lacuna.methods.localizers.activation import Activation
from lacuna.methods.localizers.gates import Gates
from lacuna.methods.localizers.gradients import (
    WAGLE,
    Contrast,
    FisherRatio,
    Saliency,
    WeightGradient,
)
from lacuna.methods.localizers.oracle import Oracle
from lacuna.methods.localizers.ranking import Layers, Random
from lacuna.methods.memflex import MemFlex
from lacuna.methods.mudman import MUDMAN
from lacuna.methods.oracle_revert import OracleRevert
from lacuna.methods.pdu import PDU
from lacuna.methods.preference import NPO, AltPO, IdkDPO
from lacuna.methods.prune import Prune
from lacuna.methods.repselect import RepSelect
from lacuna.methods.retrain import Retrain
from lacuna.methods.rmu import RMU
from lacuna.methods.simnpo import SimNPO
from lacuna.methods.task_vector import TaskVector
from lacuna.methods.undo import UNDO
from lacuna.methods.unlink.method import Unlink

METHODS: dict[str, type[Method]] = {
    "grad_ascent": GradAscent,
    "grad_diff": GradDiff,
    "npo": NPO,
    "simnpo": SimNPO,
    "idk_dpo": IdkDPO,
    "alt_po": AltPO,
    "rmu": RMU,
    "undial": UNDIAL,
    "ceu": CEU,
    "wga": WGA,
    "satimp": SatImp,
    "pdu": PDU,
    "memflex": MemFlex,
    "alphaedit": AlphaEdit,
    "cft": CFT,
    "cft_noconf": CFTNoConf,
    "refusal": Refusal,
    "task_vector": TaskVector,
    "repselect": RepSelect,
    "mudman": MUDMAN,
    "undo": UNDO,
    "unlink": Unlink,
    "prune": Prune,
    "retrain": Retrain,
    "oracle_grad": OracleGrad,
    "oracle_revert": OracleRevert,
}
LOCALIZERS: dict[str, type[Localizer]] = {
    "saliency": Saliency,
    "fisher_ratio": FisherRatio,
    "weight_gradient": WeightGradient,
    "contrast": Contrast,
    "wagle": WAGLE,
    "activation": Activation,
    "gates": Gates,
    "layers": Layers,
    "random": Random,
    "oracle": Oracle,
}
