"""Quantizing from arrays."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from . import _native
from ._errors import InvalidArgumentError
from ._frame import Frame
from ._options import Options, with_one_picture

if TYPE_CHECKING:
    from ._native import Declared, File

_BEARING = {"shapes", "dims", "capacities", "keep_fp32", "mean", "std", "fit", "bgr", "border", "antialias"}


class QuantizeReport(NamedTuple):
    """What `quantize` did."""

    layers: int
    kept: list[str]
    """The layers that stay in floating point."""
    errors: dict[str, float]
    """For each output, in percent of its spread."""
    wild_samples: list[int]
    """The positions of the samples that were left out for their wild values."""


class _Sample(NamedTuple):
    values: list[np.ndarray | Frame]
    shapes: dict[str, tuple[int, ...]]
    position: int


def _own_copy(value: Any, rank: int | None) -> np.ndarray | Frame:
    """A generator may reuse its buffer. An array without the batch's axis gains it."""
    if isinstance(value, Frame):
        frame = copy.copy(value)
        frame.planes = [plane.copy() for plane in value.planes]
        return frame
    array = np.asarray(value).copy()
    return array[None] if rank == array.ndim + 1 else array


def _sample(given: Any, position: int, declared: Declared, options: Options) -> _Sample:
    names = [name for name, _, _ in declared["inputs"]]
    by_name = given if isinstance(given, Mapping) else {names[0]: given}
    if set(by_name) != set(names):
        raise InvalidArgumentError(f"sample {position} is for {list(by_name)}\nhelp: give a dict with each of {names}")
    values = [_own_copy(by_name[name], None if shape is None else len(shape)) for name, _, shape in declared["inputs"]]
    arrays = {name: value for name, value in zip(names, values) if isinstance(value, np.ndarray)}
    return _Sample(
        values, {name: array.shape for name, array in arrays.items() if name not in options.shapes}, position
    )


def quantize(
    onnx: File,
    output: str | os.PathLike[str],
    samples: Iterable[Any] = (),
    *,
    weights: Literal["int8", "int4"] | None = None,
    max_error: float | None = None,
    float_budget: float | None = None,
    threads: int | None = None,
    **options: Any,
) -> QuantizeReport:
    """Writes an INT8 model as standard ONNX, whole or not at all.

    A sample is an array or a `Frame`, or a dict of those by input. All are copied into memory. With `weights`, only the
    matrices shrink, and samples are optional. It fails if an output would be off by over `max_error` percent, which is
    15 by default, when it also reaches for 5 where that is cheap. `float_budget` is the percentage that may stay in
    floating point. Of the `Options`, it takes those for sizes and pictures, and `keep_fp32`.
    """
    if unused := sorted(set(options) - _BEARING):
        raise InvalidArgumentError(f"{unused} have no bearing on a quantized file\nhelp: give them when you open it")
    if weights not in (None, "int8", "int4") or (weights and float_budget is not None):
        raise InvalidArgumentError('weights is "int8" or "int4", and takes no float_budget')
    if not (max_error is None or max_error > 0) or not (float_budget is None or 0 <= float_budget <= 100):
        raise InvalidArgumentError("max_error is above 0, and float_budget is from 0 to 100")
    declared = _native.declared(onnx)
    if declared is None:
        raise InvalidArgumentError("the model is compiled already\nhelp: give the ONNX model")
    if not isinstance(onnx, bytes) and os.path.exists(output) and os.path.samefile(onnx, output):
        raise InvalidArgumentError(f"the output {output!r} is the model itself\nhelp: name another file")

    chosen = Options(**options)
    kept = [_sample(given, position, declared, chosen) for position, given in enumerate(samples)]
    if not kept and (weights is None or max_error is not None):
        raise InvalidArgumentError("there are no samples\nhelp: give 50 or more like those that the model will meet")
    # The model is compiled at each change of shape.
    kept.sort(key=lambda sample: list(sample.shapes.values()), reverse=True)
    bits = int(weights[3:]) if weights else None
    request = {"weight_bits": bits, "max_error": max_error, "float_budget": float_budget, "threads": threads}
    report = _native.quantize(onnx, output, kept, request, with_one_picture(chosen, declared))
    wild = sorted(kept[place].position for place in report["wild_samples"])
    return QuantizeReport(report["layers"], report["kept"], report["errors"], wild)
