"""How to open or compile a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from ._errors import InvalidArgumentError

if TYPE_CHECKING:
    from ._native import Declared


@dataclass(frozen=True)
class Options:
    """The keywords that `Model`, `compile`, `quantize` and `InferenceSession` take. Each is a flag of `edge-run`."""

    device: Literal["cpu", "cuda"] | None = None
    """An .edge file for a GPU holds machine code, and opens only if you name "cuda"."""
    precision: Literal["fp32", "fp16"] | None = None
    """Of the layers that are not quantized. By default it is the model's own."""
    keep_fp32: Sequence[str] = ()
    """Nodes whose layers stay in float32."""
    kernels: str | None = None
    """Forces a set of kernels, such as "portable"."""
    prefer_size: bool = False
    """Never enlarges weights for speed."""

    shapes: Mapping[str, Sequence[int | tuple[int, int]]] = field(default_factory=dict)
    """For inputs with free dimensions. A pair is a range, with both of its ends."""
    dims: Mapping[str, int | tuple[int, int]] = field(default_factory=dict)
    """As `shapes`, by a dimension's name in the model."""
    capacities: Mapping[str, int | Sequence[int]] = field(default_factory=dict)
    """Bounds for the sizes that the data decides, by node."""
    states: Mapping[str, str] = field(default_factory=dict)
    """From an output to the input that it replaces in place after each run. A * stands for the same text in both."""

    mean: float | Sequence[float] | None = None
    """A frame's level, from 0 to 255, becomes (level - mean) / std. One number, or red, green and blue."""
    std: float | Sequence[float] | None = None
    """See `mean`."""
    fit: Literal["stretch", "crop", "letterbox", "top-left"] | None = None
    """How a frame of other proportions is fitted."""
    bgr: bool | None = None
    """The model takes blue first."""
    border: int | None = None
    """The level of a fit's bars, and of what lies outside the frame."""
    antialias: bool | None = None
    """Shrinks by averaging, as Pillow and torchvision do."""

    detections: Literal["auto", "yolo", "rows", "none"] | None = None
    """What a detector's output is. `Model` and `compile` go by Ultralytics' metadata unless you say."""
    min_score: float | None = None
    """A detection's score is above this. The default is 0.25."""
    max_overlap: float | None = None
    """A raw head's box goes if its intersection over union with a better one is above this. The default is 0.7."""
    max_detections: int | None = None
    """So many of a raw head's best boxes are kept in each picture. The default is 300."""
    labels: Sequence[str] = ()
    """The name of each class."""

    metadata: Mapping[str, str] = field(default_factory=dict)
    """Values to store with the model."""
    board: str | None = None
    """Compiles for this board in place of this machine."""
    jetpack: str | None = None
    """The board's JetPack."""
    tune: int | None = None
    """Times each layer's candidates with so many threads, and keeps the fastest."""
    copy_weights: bool = False
    """Copies the weights out of an .edge file while opening it."""
    check_weights: bool = False
    """Checks an .edge file's weights while opening it."""

    def __post_init__(self) -> None:
        if self._limits_detections and self.detections == "none":
            raise InvalidArgumentError('detections="none" leaves nothing for the other options of detections to do')
        if self._limits_detections and self.detections is None:
            object.__setattr__(self, "detections", "auto")

    @property
    def _limits_detections(self) -> bool:
        return (self.min_score, self.max_overlap, self.max_detections) != (None, None, None)

    @property
    def _prepares_pictures(self) -> bool:
        given = (self.mean, self.std, self.fit, self.bgr, self.border, self.antialias)
        return any(option is not None for option in given)


def with_one_picture(options: Options, declared: Declared) -> Options:
    """If no size was given and batches alone are free, they are one."""
    shapes = {name: shape for name, _, shape in declared["inputs"] if shape}
    is_rest_fixed = all(isinstance(size, int) for shape in shapes.values() for size in shape[1:])
    if options.shapes or options.dims or not is_rest_fixed:
        return options
    ones = {name: [size if isinstance(size, int) else 1 for size in shape] for name, shape in shapes.items()}
    return replace(options, shapes=ones)
