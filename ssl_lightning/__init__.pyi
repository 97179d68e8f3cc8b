from .batch import Batch, Outputs, PseudoLabels
from .cli.export import export
from .cli.label import label
from .cli.predict import predict
from .errors import UsageError
from .methods import (
    CRMatch,
    FixMatch,
    FlexMatch,
    FreeMatch,
    FreeMix,
    MeanTeacher,
    NeighborMatch,
    PiModel,
    PseudoLabel,
    SoftMatch,
    Supervised,
)
from .module import SSLModule
from .step import Step

__all__ = [
    "Batch",
    "CRMatch",
    "FixMatch",
    "FlexMatch",
    "FreeMatch",
    "FreeMix",
    "MeanTeacher",
    "NeighborMatch",
    "Outputs",
    "PiModel",
    "PseudoLabel",
    "PseudoLabels",
    "SSLModule",
    "SoftMatch",
    "Step",
    "Supervised",
    "UsageError",
    "export",
    "label",
    "predict",
]
