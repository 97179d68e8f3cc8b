"""How the views and the encoders are called while training lasts: eager, or compiled."""

import logging
from contextlib import nullcontext
from typing import TYPE_CHECKING

from torch import Tensor, nn

from ssl_lightning.core import view_names
from ssl_lightning.core.batch import Batch, Outputs
from ssl_lightning.core.inputs import as_pixels
from ssl_lightning.core.network import Network, fixed_statistics
from ssl_lightning.errors import UsageError, option
from ssl_lightning.runtime import compiling
from ssl_lightning.runtime.compiling import Pass

if TYPE_CHECKING:
    from ssl_lightning.module import SSLModule

STEPS_WORTH_COMPILING = 5_000

log = logging.getLogger(__name__)


class Passes:
    """The fastest forms of a module's views and encoders on its device.

    Args:
        module: One whose training has started.
        own_graphs: Make each compiled pass a CUDA graph.

    Attributes:
        can_skip_rows: Whether leaving rejected rows out of a pass saves time.
    """

    def __init__(self, module: "SSLModule", own_graphs: bool) -> None:
        self._module = module
        self._own_graphs = own_graphs
        self._stand_in: Tensor | None = None
        self._stand_in_version = 0
        self._student = module.student_predictor
        self._average = module.predictor
        self._encoder_trains = not module.pipeline.is_frozen
        self._takes_pixels = self._encoder_trains and module.spec.modality == "image"
        self._takes_tokens = self._encoder_trains and module.spec.modality == "text"
        self._on_cpu = module.device.type == "cpu"
        images_on_gpu = self._takes_pixels and module.device.type == "cuda"
        self._are_compiled = self._encoder_trains and _compiles(module, images_on_gpu)
        # Leaving rows out waits for a GPU, and each new number of rows would compile again.
        self.can_skip_rows = self._on_cpu and self._encoder_trains and not self._are_compiled
        self._averaged_views = ["teacher"]
        if module.record.settings.weak_pass == "average":
            self._averaged_views.append("weak")

        views = module.data.views
        self.labeled = self._view(views.labeled)
        self.weak = self._view(views.weak)
        self.strong = self._view(views.strong)
        self._encoders: dict[Network, Pass] = {}
        for predictor in (self._student, self._average):
            encode = self._encoders[predictor.network] = self._encoder(predictor.network)
            if images_on_gpu:
                rows = module.pipeline.chunk_size(module.device)
                predictor.compiled_encoder = compiling.padded(encode, rows)

    def view(self, name: str, batch: Batch) -> Tensor:
        """The method's view of this name. Images are uint8: the views of a step share a tensor."""
        self._stand_in = None
        if name == "labeled":
            return self._checked(self._module.make_labeled_view(batch))
        inputs = self._module.make_view(name, batch)
        if inputs is None:
            raise UsageError(
                f"make_view returned nothing for {name!r}. For the views that are not your own, "
                "return super().make_view(name, batch)."
            )
        if inputs is self._stand_in and inputs._version == self._stand_in_version:
            raise view_names.unknown_view(name)
        return self._checked(inputs)

    def built_in_view(self, name: str, batch: Batch) -> Tensor:
        """A new draw of a view that every method has.

        Any other name gets a weak view as a stand-in, from which an override of ``make_view`` can
        make its own. :meth:`view` refuses a stand-in that comes back unchanged.
        """
        if view_names.is_of_labeled_rows(name):
            return self._draw(name, batch)
        if view_names.is_strong_view(name):
            return self._draw("strong", batch)
        inputs = self._draw("weak", batch)
        if not view_names.is_weak_view(name):
            inputs = self._stand_in = inputs.clone()
            self._stand_in_version = inputs._version  # which a change in place raises
        return inputs

    def _draw(self, kind: str, batch: Batch) -> Tensor:
        if batch.draws is not None:
            return batch.draws.next(kind).to(batch.labeled.device)
        if kind == "weak":
            return self.weak(batch.unlabeled)
        if kind == "strong":
            return self.strong(batch.unlabeled if batch.paraphrases is None else batch.paraphrases)
        return self.labeled(batch.labeled) if kind == "labeled" else self.strong(batch.labeled)

    def as_floats(self, inputs: Tensor) -> Tensor:
        """A copy of a view, with pixels in [0, 1]."""
        return inputs / 255 if self._takes_pixels else inputs.clone()

    def train_forward(self, inputs: Tensor) -> Outputs:
        """The pass with gradients."""
        network = self._student.network
        return network(inputs, self._encoders[network])

    def own_forward(self, inputs: Tensor, update_statistics: bool) -> Outputs:
        """A pass that a method runs itself. It is eager, so any shape and any derivative work."""
        network = self._student.network
        encode: Pass = network.encoder if self._encoder_trains else nn.Identity()
        if inputs.is_floating_point() and self._takes_pixels:
            encode = network.encoder.encode_float_pixels
        elif inputs.is_floating_point() and self._takes_tokens:
            raise UsageError(
                "step.forward got floats, but this encoder takes token ids, which cannot be mixed. "
                f"Pass {option('model.freeze', True)} to work on its features."
            )
        with nullcontext() if update_statistics else fixed_statistics(network):
            return network(inputs, encode)

    def eval_forward(self, view: str, inputs: Tensor) -> Outputs:
        """The pass of ``view`` without gradients, by the student or by its average."""
        predictor = self._average if view in self._averaged_views else self._student
        return predictor.on_stored(inputs, self._encoders[predictor.network])

    def release(self) -> None:
        """Take the compiled functions off the predictors, which could not be pickled with them."""
        self._student.compiled_encoder = None
        self._average.compiled_encoder = None

    def _view(self, view: Pass) -> Pass:
        if self._are_compiled and not self._on_cpu:
            view = compiling.compiled(view, graphs=self._own_graphs)
        return lambda inputs: self._checked(view(inputs))

    def _checked(self, inputs: Tensor) -> Tensor:
        return as_pixels(inputs, "The results of a view") if self._takes_pixels else inputs

    def _encoder(self, network: Network) -> Pass:
        if not self._encoder_trains:  # batches already hold the normaliser's output
            return nn.Identity()
        if self._are_compiled:
            return compiling.compiled(network.encoder.forward, graphs=self._own_graphs)
        return network.encoder


def stays_eager(module: "SSLModule") -> bool:
    """Whether ``compile_step``, or else the method, rules out compiling and CUDA graphs."""
    wanted = module.options["compile_step"]
    return not (module.compiles_by_default if wanted is None else wanted)


def _compiles(module: "SSLModule", images_on_gpu: bool) -> bool:
    if stays_eager(module):
        return False
    if module.options["compile_step"] is None:
        is_long = module.steps >= STEPS_WORTH_COMPILING
        if not (images_on_gpu and is_long and compiling.can_compile(module.device)):
            return False
    if tool := compiling.missing_tool(module.device):
        log.warning("Compiling needs %s, so training goes on without it, more slowly.", tool)
        return False
    return True
