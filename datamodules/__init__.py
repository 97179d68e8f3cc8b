"""DataModules: the benchmarks, and a user's own folders, tables and tensors."""

from ssl_lightning.lazy import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "ages": "AgeDBDataModule IMDBWikiDataModule",
        "base": "SSLDataModule",
        "benchmark": "BenchmarkDataModule",
        "cifar": "CIFAR10DataModule CIFAR100DataModule",
        "image_folders": "EuroSATDataModule ImageNetDataModule",
        "own": "OwnDataModule",
        "rcf_mnist": "RCFMNISTDataModule",
        "sounds": "ESC50DataModule FSDnoisy18kDataModule UrbanSound8KDataModule",
        "source": "SourceDataModule",
        "stl10": "STL10DataModule",
        "svhn": "SVHNDataModule",
        "tensors": "TensorDataModule",
        "texts": "AGNewsDataModule YahooAnswersDataModule YelpReviewDataModule",
    },
)
