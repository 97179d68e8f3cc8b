from .ages import AgeDBDataModule, IMDBWikiDataModule
from .base import SSLDataModule
from .benchmark import BenchmarkDataModule
from .cifar import CIFAR10DataModule, CIFAR100DataModule
from .image_folders import EuroSATDataModule, ImageNetDataModule
from .own import OwnDataModule
from .rcf_mnist import RCFMNISTDataModule
from .sounds import ESC50DataModule, FSDnoisy18kDataModule, UrbanSound8KDataModule
from .source import SourceDataModule
from .stl10 import STL10DataModule
from .svhn import SVHNDataModule
from .tensors import TensorDataModule
from .texts import AGNewsDataModule, YahooAnswersDataModule, YelpReviewDataModule

__all__ = [
    "AGNewsDataModule",
    "AgeDBDataModule",
    "BenchmarkDataModule",
    "CIFAR10DataModule",
    "CIFAR100DataModule",
    "ESC50DataModule",
    "EuroSATDataModule",
    "FSDnoisy18kDataModule",
    "IMDBWikiDataModule",
    "ImageNetDataModule",
    "OwnDataModule",
    "RCFMNISTDataModule",
    "SSLDataModule",
    "STL10DataModule",
    "SVHNDataModule",
    "SourceDataModule",
    "TensorDataModule",
    "UrbanSound8KDataModule",
    "YahooAnswersDataModule",
    "YelpReviewDataModule",
]
