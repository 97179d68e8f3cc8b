"""The one order in which a module meets its encoder and its data, in every stage.

1. The DataModule lists its rows, and the plug-ins register with ``module.plugins``.
2. The pipeline is loaded, or comes from a checkpoint.
3. The DataModule prepares its rows for that pipeline, and they are checked against the record.
4. The length of the run and its settings are decided, and make up the record.
5. The network, its average and the method's state are built from the record.
"""

import copy
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import torch
from lightning.pytorch import Trainer

from ssl_lightning.core import optimization, options
from ssl_lightning.core.choice import has_class_vectors
from ssl_lightning.core.data import DataRequest, DataSource, TrainingData
from ssl_lightning.core.evaluation import Scores
from ssl_lightning.core.network import WeightAverage
from ssl_lightning.core.pipelines import Pipeline
from ssl_lightning.core.plugins import Plugins
from ssl_lightning.core.predictor import Predictor
from ssl_lightning.core.record import Record
from ssl_lightning.core.spec import DataSpec
from ssl_lightning.core.tasks import task_of
from ssl_lightning.core.trainer_options import RunLength, asks_for_float32
from ssl_lightning.errors import UsageError, command, option
from ssl_lightning.runtime import rebuilding, seeds

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

TRAINER_DTYPES = {"16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}


def data_source(trainer: Trainer) -> DataSource:
    """The DataModule that ``trainer`` was given."""
    source = trainer.datamodule  # type: ignore[attr-defined]
    if not hasattr(source, "prepare"):
        raise UsageError(
            "Pass a DataModule from ssl_lightning.datamodules: trainer.fit(model, datamodule). "
            "TensorDataModule takes tensors, arrays and Datasets."
        )
    return source


def set_up(module: "SSLModule", trainer: Trainer, to_train: bool) -> TrainingData | None:
    """Lightning's ``setup``. Returns the data, unless a built model has only to score."""
    if asks_for_float32(trainer):
        module.options["mixed_precision"] = module.hparams["mixed_precision"] = False
    if module.is_built:
        choose_dtype(module, trainer.strategy.root_device, trainer.precision)
    if not to_train and (module.is_built or trainer.datamodule is None):  # type: ignore[attr-defined]
        return None  # a loader, or a checkpoint, may be all that it needs
    source = data_source(trainer)
    _check_task(module, source)
    seed = trainer.strategy.broadcast(seeds.callers_seed(source.seed))
    if module.is_built:
        return go_on(module, trainer, seed)
    data = _build_new(module, trainer, seed, to_train)
    if trainer.fast_dev_run:  # type: ignore[attr-defined]
        module.encoder_source.keep_first_weights()
    return data


def prepare_data(
    module: "SSLModule", source: DataSource, device: torch.device, to_train: bool = False
) -> TrainingData:
    """The rows of ``source`` as the module's pipeline takes them. This needs no Trainer.

    A built model gets its own splits where these are its rows, and refuses other classes.
    """
    module.pipeline.place_on(device)
    request = DataRequest(
        encoder=module.pipeline.backbone,
        frozen=module.pipeline.is_frozen,
        device=device,
        held_out=module.needs_held_out or module.plugins.needs_held_out,
        reuses_held_out=module.plugins.reuses_held_out,
        run=module.record.trained_on if module.is_built else None,
        to_train=to_train,
        learns_by_steps=module.learns_by_steps,
        may_quantise=module.options["mixed_precision"],
        reads_class_names=has_class_vectors(module.pipeline.blocks),
    )
    data = source.prepare(request)
    if module.is_built:
        check_data(module.spec, data.spec, to_train)
    return data


def load_pipeline(
    module: "SSLModule", source: DataSource, seed: int, device: torch.device, precision: str
) -> None:
    """Give a new model its encoder."""
    budget = module.options["encoder_budget"]
    if budget and not module.chooses_encoder:
        raise UsageError(
            f"{type(module).__name__} does not choose its encoder. Leave out "
            f"{option('model.encoder_budget')}, and name one with {option('model.encoder')}."
        )
    module.pipeline = module.encoder_source.load(source, seed, module.learns_by_steps)
    choose_dtype(module, device, precision)
    if module.chooses_encoder:
        may_quantise = module.options["mixed_precision"]
        module.encoder_source.choose(module.pipeline, source, budget, device, may_quantise)


def check_data(trained_on: DataSpec, given: DataSpec, to_train: bool) -> None:
    """Refuse data that a trained model cannot score or, ``to_train``, cannot go on with."""
    if to_train and given.fingerprint != trained_on.fingerprint:
        raise UsageError(
            "The data has changed since this model was trained: it has learned from other data "
            "(other rows, labels or splits), and keeps statistics of it. Restore the data, or "
            f"start a new run in another {option('out')} folder. In Python, a new model can start "
            "from this one's encoder, with encoder=model.backbone."
        )
    if given.classes != trained_on.classes:
        raise UsageError(
            f"The model has the classes {trained_on.classes}, but the data has {given.classes}. "
            f"Use the data that it was trained on, or {command('predict')} for new inputs."
        )


def go_on(module: "SSLModule", trainer: Trainer, seed: int) -> TrainingData:
    """Get a built model ready for more training, with what it has learned and as it began."""
    earlier = module.record
    data = prepare_data(module, data_source(trainer), trainer.strategy.root_device, to_train=True)
    module.pipeline.start_encoder(data, is_new=False)
    length = RunLength.of(trainer)
    keeps_length = earlier.has_default_steps and length.is_default
    steps = length.apply(trainer, earlier.steps if keeps_length else _default_steps(module, data))
    length.schedule_validation(trainer, has_val_rows=len(data.splits["val"]) > 0)
    defaults = earlier.settings
    if steps != earlier.steps:
        defaults = replace(defaults, ema_decay=options.default_ema_decay(steps))
    record = _record(module, data, seed, steps, length, defaults, earlier.num_features)
    record = replace(record, reuses_held_out=earlier.reuses_held_out)
    if record.plugin_head != earlier.plugin_head:
        raise UsageError(
            f"This model was trained with the head {earlier.plugin_head or 'of its method'}. "
            "Give it the same plug-ins, or start a new run."
        )
    if steps == earlier.steps:
        _adopt(module, record)
        return data
    learned = copy.deepcopy(module.state_dict())
    build(module, record)  # under the momentum of a run of another length
    module.load_state_dict(learned)
    return data


def follow_checkpoint(module: "SSLModule") -> TrainingData | None:
    """Set up again for a module that was just rebuilt: Lightning loads a file after ``setup``."""
    trainer = module._trainer
    if trainer is None or trainer.state.status != "running":
        return None
    choose_dtype(module, trainer.strategy.root_device, trainer.precision)
    return go_on(module, trainer, module.seed) if trainer.state.fn == "fit" else None


def require_built(module: "SSLModule") -> None:
    """Refuse to score with a model that has met neither a DataModule nor a checkpoint."""
    if not module.is_built:
        raise UsageError(
            f"This {type(module).__name__} has not been trained. Fit it first, pass ckpt_path, or "
            "load one with load_from_checkpoint."
        )


def tear_down(module: "SSLModule") -> None:
    """Drop what only training needs, and what could not be copied or pickled."""
    module.plugins = Plugins()
    vars(module).pop("batches", None)
    if stepper := vars(module).pop("stepper", None):
        stepper.passes.release()


def build(module: "SSLModule", record: Record) -> None:
    """Create the network, its average and the method's state, with untrained weights."""
    _adopt(module, record)
    pipeline = module.pipeline
    sizes = record.num_features, module.task.num_outputs
    if record.plugin_head is None:
        head = module.build_head(*sizes)
    else:
        head = rebuilding.subclass_at(record.plugin_head, torch.nn.Module)(*sizes, module.momentum)
    module.network = module.build_network(head)
    module.average = WeightAverage(module.network, module.momentum)
    module.scores = Scores(module.task)
    module.register_parameter(optimization.PLACEHOLDER, None)
    module.build_state()
    _hold_predictors(module, pipeline)


def forget(module: "SSLModule") -> None:
    """Undo :func:`build`, for a model that has only validated or made a trial run."""
    del module.network, module.average
    module.encoder_source.undo_training()


def choose_dtype(module: "SSLModule", device: torch.device, precision: str = "32-true") -> None:
    """Set the type that the encoder computes in. Heads and losses stay in float32."""
    if precision not in ("32-true", *TRAINER_DTYPES):
        raise UsageError(f"Precision {precision} is not supported. Use 32, bf16-mixed or 16-mixed.")
    backbone = module.pipeline.backbone
    dtype = module.pipeline.usual_dtype(device, module.options["mixed_precision"])
    backbone.compute_dtype = TRAINER_DTYPES.get(precision, dtype)
    if module.is_built:
        module.predictor.encoder.compute_dtype = backbone.compute_dtype


def _build_new(module: "SSLModule", trainer: Trainer, seed: int, to_train: bool) -> TrainingData:
    source = data_source(trainer)
    device = trainer.strategy.root_device
    load_pipeline(module, source, seed, device, trainer.precision)
    data = prepare_data(module, source, device, to_train)
    length = RunLength.of(trainer)
    steps = max(1, trainer.max_steps)
    if to_train:
        steps = length.apply(trainer, _default_steps(module, data))
        length.schedule_validation(trainer, has_val_rows=len(data.splits["val"]) > 0)
    seeds.reseed(torch.device("cpu"), seed, seeds.SetUpStream.HEAD)
    defaults = _default_settings(module, data, steps)
    num_features = _start_encoder(module, data)
    record = _record(module, data, seed, steps, length, defaults, num_features)
    build(module, record)
    module.start_network(data, _trained_rows(module, data))
    if module.pipeline.is_frozen:
        module.average.network.load_state_dict(module.network.state_dict())
    return data


def _record(
    module: "SSLModule",
    data: TrainingData,
    seed: int,
    steps: int,
    length: RunLength,
    defaults: options.Settings,
    num_features: int,
) -> Record:
    head = module.plugins.head
    return Record(
        spec=data.spec,
        split=data.split_record,
        seed=seed,
        steps=steps,
        has_default_steps=length.is_default,
        batch_sizes=(data.labeled_batch, data.unlabeled_batch),
        settings=options.with_options(defaults, module.options),
        num_features=num_features,
        plugin_head=None if head is None else rebuilding.class_path(head),
        reuses_held_out=module.plugins.reuses_held_out,
    )


def _adopt(module: "SSLModule", record: Record) -> None:
    """Keep ``record``, and the parts of it that methods read."""
    module.record = record
    module.spec = record.spec
    module.task = task_of(record.spec)
    module.seed = record.seed
    module.steps = record.steps
    module.num_features = record.num_features
    module.momentum = record.settings.ema_decay


def _hold_predictors(module: "SSLModule", pipeline: Pipeline) -> None:
    networks = {"predictor": module.average.network, "student_predictor": module.network}
    for name, network in networks.items():
        if name in module._modules:
            raise UsageError(f"Every method has a `{name}` already. Give your layer another name.")
        # Not as a submodule: that would hold the weights twice, and a frozen encoder too.
        vars(module)[name] = Predictor(pipeline, network, module.spec)


def _check_task(module: "SSLModule", source: DataSource) -> None:
    task = "regression" if source.is_regression else "classification"
    if task not in module.tasks:
        raise UsageError(
            f"{type(module).__name__} is not defined for {task}. "
            "Use HeadEnsemble, PseudoLabel, MeanTeacher, PiModel or CRMatch."
        )


def _trained_rows(module: "SSLModule", data: TrainingData) -> torch.Tensor:
    """The rows whose labels the network itself learns from."""
    return data.all_labeled_rows() if module.plugins.reuses_held_out else data.splits["labeled"]


def _start_encoder(module: "SSLModule", data: TrainingData) -> int:
    """Returns the width of the head's input."""
    if module.learns_by_steps:
        return module.pipeline.start_encoder(data, is_new=True)
    return data.spec.row_shape[0]


def _default_steps(module: "SSLModule", data: TrainingData) -> int:
    if not module.learns_by_steps:
        return 1
    # With cal and th reused, as long as the same method would train without the plug-in.
    spec = replace(data.spec, labeled_size=len(_trained_rows(module, data)))
    return module.default_steps(spec)


def _default_settings(module: "SSLModule", data: TrainingData, steps: int) -> options.Settings:
    pipeline = module.pipeline
    proposer = module.plugins.proposer
    reads_weak_view = module.target_view == "weak" and (not proposer or proposer.reads_weak_view)
    has_poor_statistics = pipeline.backbone.outruns_its_statistics and not pipeline.is_frozen
    return options.Settings(
        **asdict(module.default_optimization(data.spec)),
        ema_decay=options.default_ema_decay(steps),
        weak_pass="joint" if has_poor_statistics and reads_weak_view else "eval",
    )
