"""The half of :class:`SSLModule` that does not train: building, scoring rows, saving and loading."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.cli import instantiate_class
from torch import Tensor, nn

from ssl_lightning import checkpoint as checkpoints
from ssl_lightning import distributed, hardware
from ssl_lightning.batch import DataSpec, EvalBatch, Outputs, Preprocessing, SplitRecord, TrainedOn, TrainingData
from ssl_lightning.compilation import Pass
from ssl_lightning.encoders import Encoder, FeatureNormaliser, count_features, load_encoder
from ssl_lightning.errors import UsageError
from ssl_lightning.modality import Modality
from ssl_lightning.network import Network, WeightAverage
from ssl_lightning.tasks import Task, task_of

TRAINER_DTYPES = {"16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}
NORMALISER_ROWS = 20_000


class Model(LightningModule):
    """One network and its moving average, behind an optional frozen encoder."""

    whitens_features: ClassVar[bool] = False  # helps to find neighbours, and harms a head that has only labels
    spec: DataSpec
    task: Task
    network: Network
    average: WeightAverage
    steps: int
    num_features: int

    def __init__(
        self,
        encoder: nn.Module | str | None,
        freeze: bool | None,
        image_size: int | None,
        momentum: float | None,
        mixed_precision: bool,
    ) -> None:
        super().__init__()
        self.freeze_encoder, self.image_size, self.mixed_precision = freeze, image_size, mixed_precision
        self._momentum = momentum
        self.reuses_held_out = False  # a plug-in sets this if it has the model learn from cal and th
        self.split_record: SplitRecord | None = None
        self.has_default_steps = False
        # In a dict, so that a frozen encoder stays out of the optimiser, the average and DDP.
        self._encoder: dict[str, Any] = {"source": encoder}
        self._chunk_passes: dict[Network, Pass] = {}  # faster forms of the encoders, while training lasts

    @property
    def backbone(self) -> Encoder:
        """The encoder of raw inputs, frozen or not."""
        return self._encoder["loaded"]

    @property
    def is_built(self) -> bool:
        return "network" in self._modules

    @property
    def data(self) -> TrainingData:
        data = getattr(self.trainer, "datamodule", None)
        if not hasattr(data, "bind"):
            raise UsageError("Pass a DataModule from ssl_lightning.datamodules: trainer.fit(model, datamodule).")
        return data  # type: ignore[return-value]

    @property
    def momentum(self) -> float:
        """Of running statistics and the weight average: the published 0.999 at 25,000 steps."""
        return min(0.999, max(0.5, 1 - 25 / self.steps)) if self._momentum is None else self._momentum

    def build_head(self, num_features: int, num_outputs: int) -> nn.Module:
        return nn.Linear(num_features, num_outputs)

    def build_state(self) -> None:
        """Create a method's statistics and extra layers. ``spec``, ``task`` and ``num_features`` are set."""

    def share_backbone(self, other: "Model") -> None:
        """Use the frozen encoder that ``other`` has loaded."""
        self._encoder["loaded"], self.freeze_encoder = other.backbone, True

    def load_backbone(self, data: TrainingData, device: torch.device, precision: str = "32-true") -> None:
        if "loaded" not in self._encoder:
            source = self._encoder["source"]
            hardware.reseed(torch.device("cpu"), data.seed)
            encoder = load_encoder(data.default_encoder() if source is None else source, data.modality, self.image_size)
            encoder.preprocessing = data.adapt(encoder.preprocessing)
            self._encoder["loaded"] = encoder
        if self.freeze_encoder is None:
            self.freeze_encoder = data.freeze_by_default and self.backbone.pretrained
        self.choose_dtype(device, precision)

    def choose_dtype(self, device: torch.device, precision: str = "32-true") -> None:
        if precision not in ("32-true", *TRAINER_DTYPES):
            raise UsageError(f"Precision {precision} is not supported. Use 32, bf16-mixed or 16-mixed.")
        wants_speed = self.mixed_precision and bool([*self.backbone.parameters()])
        dtype = TRAINER_DTYPES.get(precision, hardware.fastest_dtype(device) if wants_speed else torch.float32)
        self.backbone.compute_dtype = dtype
        if self.is_built and not self.freeze_encoder:
            self.average.network.encoder.compute_dtype = dtype

    def bind(self, data: TrainingData, device: torch.device, held_out: bool = False) -> None:
        """Have ``data`` decode its rows for this encoder, or encode them when it is frozen."""
        if self.freeze_encoder:
            self.backbone.requires_grad_(False).eval().to(device)
        run = TrainedOn(self.spec, self.split_record) if self.is_built else None
        data.bind(self.backbone, bool(self.freeze_encoder), held_out, self.reuses_held_out, run)
        if self.is_built:
            _refuse_other_classes(self.spec, data)

    def build_from(self, data: TrainingData, steps: int) -> None:
        self.split_record = data.split_record()
        hardware.reseed(torch.device("cpu"), data.seed, 1)
        if not self.freeze_encoder:
            if self.backbone.sample_rows:
                self.backbone.start_from(_sample_inputs(data, data.splits["labeled"], self.backbone.sample_rows))
            self._build(data.spec, steps, count_features(self.backbone, data.inputs(data.splits["labeled"][:2]).cpu()))
            return
        self._build(data.spec, steps, data.spec.row_shape[0])
        self._start_on_features(data)
        self.average.network.load_state_dict(self.network.state_dict())

    @torch.no_grad()
    def _start_on_features(self, data: TrainingData) -> None:
        """Fit the normaliser, and start the head at the class means: few labels never undo a random start."""
        labeled = data.all_labeled_rows() if self.reuses_held_out else data.splits["labeled"]
        normaliser, head = self.network.encoder, self.network.head
        assert isinstance(normaliser, FeatureNormaliser)
        sample = _sample_inputs(data, labeled, NORMALISER_ROWS)
        if self.whitens_features and self.spec.pool_size:
            known = labeled[torch.randperm(len(labeled))[:NORMALISER_ROWS]]
            normaliser.fit(sample, (data.inputs(known).cpu(), data.targets[known]))
        else:
            normaliser.fit(sample)
        if isinstance(head, nn.Linear):
            sums = torch.zeros_like(head.weight)
            for chunk in labeled.split(NORMALISER_ROWS) if self.spec.classes else ():
                sums.index_add_(0, data.targets[chunk], normaliser(data.inputs(chunk).cpu()))
            head.weight.copy_(nn.functional.normalize(sums))
            head.bias.zero_()

    def _build(self, spec: DataSpec, steps: int, num_features: int) -> None:
        """``num_features`` is ignored for a frozen encoder, whose features are the stored rows."""
        self.spec, self.task, self.steps, self.num_features = spec, task_of(spec), steps, num_features
        encoder = self.backbone
        if self.freeze_encoder:
            encoder = FeatureNormaliser(spec.row_shape[0], self.task.num_outputs)
            self.num_features = encoder.num_outputs
        self.network = Network(encoder, self.build_head(self.num_features, self.task.num_outputs))
        self.average = WeightAverage(self.network, self.momentum)
        self.metrics = self.task.metrics()
        self.build_state()

    def forward(self, inputs: Tensor) -> Tensor:
        """The averaged model's logits for decoded inputs: pixels, token ids or waveforms."""
        if self.freeze_encoder:
            inputs = self.backbone.eval().to(inputs.device)(inputs)
        return self.average.network(inputs).logits

    def chunk_size(self, device: torch.device) -> int:
        """Rows in a pass without gradients. On a CPU, few enough to stay in its cache."""
        if self.freeze_encoder:
            return 8192
        return 64 if device.type == "cpu" else 256 if self.backbone.pretrained else 2048

    @torch.no_grad()
    def look(self, inputs: Tensor, network: Network | None = None, encode: Pass | None = None) -> Outputs:
        """One pass in evaluation mode, which leaves the batch-norm statistics alone."""
        network = network or self.network
        encode = encode or (self._chunk_passes.get(network) if self.training else None)
        was_training = network.training
        if was_training:
            network.eval()
        parts = [network(chunk, encode) for chunk in inputs.split(self.chunk_size(inputs.device))]
        if was_training:
            network.train()
        return parts[0] if len(parts) == 1 else Outputs(*map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def map_rows(self, data: TrainingData, rows: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
        """``function`` of the inputs of ``rows``, shared out over the ranks and gathered on all."""
        distributed.copy_from_first_rank(self.network.statistics())
        share = distributed.shard(rows)
        chunks = (share if len(share) else rows[:1]).split(self.chunk_size(self.device))
        results = torch.cat([function(data.inputs(chunk).to(self.device)) for chunk in chunks])
        return distributed.gather(results[: len(share)], len(rows))

    def infer(self, data: TrainingData, rows: Tensor, network: Network | None = None) -> Outputs:
        """The outputs for ``rows`` without augmentation; by default those of the network in training."""
        joined = self.map_rows(data, rows, lambda inputs: torch.cat(self.look(inputs, network), dim=1))
        return Outputs(*joined.split([self.num_features, self.task.num_outputs], dim=1))

    def on_validation_start(self) -> None:
        if self.trainer.state.fn != "fit":
            self.data.refuse_training_rows(TrainedOn(self.spec, self.split_record), "val")

    def on_test_start(self) -> None:
        self.data.refuse_training_rows(TrainedOn(self.spec, self.split_record), "test")

    def validation_step(self, batch: EvalBatch, batch_idx: int) -> None:
        with torch.autocast(self.device.type, enabled=False):
            logits = self.look(batch.inputs, self.average.network).logits[: len(batch.targets)]
        self.metrics.update(self.task.predict(logits), batch.targets)

    def test_step(self, batch: EvalBatch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, split: str) -> None:
        scores = {f"{split}_{name}": value for name, value in self.task.scores(self.metrics).items()}
        self.log_dict(scores, prog_bar=True)
        self.metrics.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = {
            "format": checkpoints.FORMAT,
            "method": _class_path(type(self)),
            "data": asdict(self.spec),
            "split": self.split_record and self.split_record._asdict(),
            "reuses_held_out": self.reuses_held_out,
            "steps": self.steps,
            "num_features": self.num_features,
            "encoder": self.backbone.description,
            "preprocessing": asdict(self.backbone.preprocessing),
            "frozen_weights": self.backbone.state_dict() if self.freeze_encoder else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoints.check_format(checkpoint)
        saved = checkpoint[checkpoints.KEY]
        spec = DataSpec(**saved["data"])
        self.reuses_held_out = saved.get("reuses_held_out", False)  # older runs never did
        self.split_record = SplitRecord(**saved["split"]) if saved.get("split") else None
        if not self.is_built:
            self._restore_backbone(saved, spec.modality)
            self._build(spec, saved["steps"], saved["num_features"])
        elif self._trainer:
            self._follow_saved_split(spec, saved["steps"])

    def _follow_saved_split(self, spec: DataSpec, steps: int) -> None:
        """Lightning reads a checkpoint only after ``setup``, which has drawn splits and built for them."""
        resumes = self.trainer.state.fn == "fit"
        is_own_data = self.data.use_split_of(TrainedOn(spec, self.split_record))
        if is_own_data:
            self.split_record = self.split_record or self.data.split_record()
        if spec.fingerprint == self.spec.fingerprint:
            return
        if resumes and not is_own_data:
            raise UsageError(
                "The data has changed since this checkpoint was written (its rows, labels or splits), so "
                "the run cannot go on. Restore the data, or start a new run in another --out folder."
            )
        _refuse_other_classes(spec, self.data)
        if resumes and self.has_default_steps:  # they depend on the sizes of the splits
            self.steps = self.trainer.fit_loop.epoch_loop.max_steps = steps
        self._build(spec, self.steps, self.num_features)

    def _restore_backbone(self, saved: dict[str, Any], modality: Modality) -> None:
        source = saved["encoder"].get("name", self._encoder["source"])
        if source is None:
            raise UsageError("This model has your own nn.Module as its encoder. Pass a new one as encoder=... .")
        self._encoder["loaded"] = load_encoder(source, modality, self.image_size, saved["encoder"])
        self.backbone.preprocessing = Preprocessing(**saved["preprocessing"])
        self.freeze_encoder = saved["frozen_weights"] is not None
        if self.freeze_encoder:
            self.backbone.load_state_dict(saved["frozen_weights"])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path, map_location: torch.device | str = "cpu", **overrides: Any
    ) -> Self:
        """Rebuild the saved method, whichever class this is called on. Nothing is downloaded."""
        checkpoint = checkpoints.read_checkpoint(checkpoint_path)
        path = checkpoint[checkpoints.KEY]["method"]
        settings = checkpoint["hyper_parameters"] | overrides
        try:
            method = cls if path == _class_path(cls) else _subclass(path, Model)
            if isinstance(settings.get("encoder"), dict):
                _subclass(settings["encoder"]["class_path"], nn.Module)
                settings["encoder"] = instantiate_class((), settings["encoder"])
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"{checkpoint_path} needs your own code ({error}). Put it on PYTHONPATH.") from error
        model = method(**settings)
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        model.choose_dtype(torch.device(map_location))
        return model.to(map_location)


def _refuse_other_classes(spec: DataSpec, data: TrainingData) -> None:
    if data.spec.classes != spec.classes:
        raise UsageError(
            f"The model has the classes {spec.classes}, but the data has {data.spec.classes}. "
            "Use the data that it was trained on, or `ssl-lightning predict` for new inputs."
        )


def _sample_inputs(data: TrainingData, labeled: Tensor, count: int) -> Tensor:
    """The inputs of at most ``count`` random rows of those that training reads, on the CPU."""
    rows = torch.cat([labeled, data.splits["unlabeled"]]).unique()
    return data.inputs(rows[torch.randperm(len(rows))[:count]]).cpu()


def _class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _subclass(path: str, base: type) -> Any:
    found = resolve_name(path)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{path} is not a {base.__name__}")
    return found
