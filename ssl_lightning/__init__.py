"""Semi-supervised learning for PyTorch Lightning."""

from ssl_lightning.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "batch": "Batch Outputs PseudoLabels",
        "cli.export": "export",
        "cli.label": "label",
        "cli.predict": "predict",
        "errors": "UsageError",
        "methods": "CRMatch FixMatch FlexMatch FreeMatch MeanTeacher NeighborMatch PiModel PseudoLabel "
        "SoftMatch Supervised",
        "module": "SSLModule",
        "step": "Step",
    },
)
