"""Opening and compiling models."""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _native
from ._options import Options, with_one_picture
from ._session import Session

if TYPE_CHECKING:
    from ._native import File


class TensorInfo(NamedTuple):
    """An input, an output or a state."""

    name: str
    dtype: np.dtype
    shape: tuple[int, ...]
    """With every dimension at the start of its range. A size that the data decides has its capacity here."""
    largest_shape: tuple[int, ...]


def _tensors(facts: list[tuple[str, str, list[int], list[int]]]) -> list[TensorInfo]:
    return [TensorInfo(name, np.dtype(dtype), tuple(least), tuple(most)) for name, dtype, least, most in facts]


def settled(file: File) -> File:
    """The same file from any working directory, so that another process can open it too."""
    return file if isinstance(file, bytes) else os.path.abspath(file)


def _completed(file: File, options: Options) -> tuple[Options, list[str]]:
    """The options with their defaults, and the inputs that get their preprocessing."""
    declared = _native.declared(file)
    if declared is not None:
        options = replace(with_one_picture(options, declared), detections=options.detections or "auto")
        return options, [name for name, _, _ in declared["inputs"]]
    if not options._prepares_pictures:
        return options, []
    plain = _native.Model(file, Options(device=options.device), [])
    return options, [name for name, *_ in plain.facts()["inputs"]]


class Model:
    """An ONNX file, which is compiled now, or an .edge file, by its path or as bytes. `Options` lists the keywords.

    Free dimensions need `dims` or `shapes`, except that a batch alone is one by default. A model is read-only, and any
    number of sessions may share it. Unpickling it, as `multiprocessing` does, opens its file again.
    """

    def __init__(self, file: File, **options: Any) -> None:
        self._reopen = partial(Model, settled(file), **options)
        self._native = _native.Model(file, *_completed(file, Options(**options)))
        facts = self._native.facts()
        self.inputs: list[TensorInfo] = _tensors(facts["inputs"])
        self.outputs: list[TensorInfo] = _tensors(facts["outputs"])
        self.states: list[TensorInfo] = _tensors(facts["states"])
        self.labels: list[str] = facts["labels"]
        self.metadata: dict[str, str] = facts["metadata"]
        self.device: str = facts["device"]
        self.notes: list[str] = facts["notes"]
        """What the compiler did that one might not expect."""

    def __reduce__(self) -> tuple[partial[Model], tuple[()]]:
        return self._reopen, ()

    def session(self, threads: int | None = None) -> Session:
        """Allocates all that running takes. By default it has one thread for each big core."""
        return Session(self._native.session(threads, True), [output.name for output in self.outputs], self.labels)


def compile(onnx: str | os.PathLike[str], edge: str | os.PathLike[str], **options: Any) -> None:
    """Writes an .edge file, whole or not at all. It takes the keywords that `Model` takes."""
    _native.compile(onnx, edge, *_completed(onnx, Options(**options)))
