"""Unlearning methods and localizers, by the names that sweep files use."""

from lacuna import Localizer, Method
from methods.alphaedit.method import AlphaEdit
from methods.counterfactual import CFT, CFTNoConf, Refusal
from methods.distillation import CEU, UNDIAL
from methods.gradient import WGA, GradAscent, GradDiff, OracleGrad, SatImp
from methods.localizers.activation import Activation
from methods.localizers.gradients import WAGLE, Contrast, FisherRatio, Saliency, WeightGradient
from methods.localizers.oracle import Oracle
from methods.localizers.ranking import Layers, Random
from methods.memflex import MemFlex
from methods.mudman import MUDMAN
from methods.oracle_revert import OracleRevert
from methods.pdu import PDU
from methods.preference import NPO, AltPO, IdkDPO
from methods.repselect import RepSelect
from methods.rmu import RMU
from methods.simnpo import SimNPO
from methods.task_vector import TaskVector
from methods.undo import UNDO
from methods.unlink.method import Unlink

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
    "layers": Layers,
    "random": Random,
    "oracle": Oracle,
}
