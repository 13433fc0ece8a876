"""A class that takes the calls of ONNX Runtime's `InferenceSession`."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import InvalidArgumentError
from ._model import Model, TensorInfo, settled
from ._options import Options
from ._planner import Planner
from ._runtime_options import CPU, CUDA, RunOptions, SessionOptions, device_for

if TYPE_CHECKING:
    from ._native import Declared, File

# In the order of ONNX's numbers for them.
_TYPES = [
    "undefined",
    "float",
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "string",
    "bool",
    "float16",
    "double",
    "uint32",
    "uint64",
]
_TYPES_OF_NUMPY = {"float32": "float", "float64": "double"}


@dataclass
class NodeArg:
    """An input or an output. A free size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass
class ModelMetadata:
    """What a model says of itself. An .edge file keeps only the map."""

    custom_metadata_map: dict[str, str] = field(default_factory=dict)
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0


def _declared_arg(name: str, code: int, shape: list[int | str | None] | None) -> NodeArg:
    return NodeArg(name, f"tensor({_TYPES[code if 0 <= code < len(_TYPES) else 0]})", shape or [])


def _compiled_arg(tensor: TensorInfo) -> NodeArg:
    sizes = zip(tensor.shape, tensor.largest_shape)
    kind = _TYPES_OF_NUMPY.get(tensor.dtype.name, tensor.dtype.name)
    return NodeArg(tensor.name, f"tensor({kind})", [least if least == most else None for least, most in sizes])


def _metadata(declared: Declared) -> ModelMetadata:
    facts: Mapping[str, Any] = declared
    return ModelMetadata(**{name: facts[name] for name in ModelMetadata.__dataclass_fields__})


def _as_array(value: Any, arg: NodeArg) -> np.ndarray:
    """A list has no type of its own, so it takes the input's."""
    kind = arg.type[len("tensor(") : -1]
    return np.asarray(value, {"float": "float32"}.get(kind, kind) if isinstance(value, (list, tuple)) else None)


class InferenceSession:
    """Runs a script that was written for ONNX Runtime. Further keywords are those of `Options`.

    A model with free dimensions is compiled at its first run, and again whenever a size leaves the range that it was
    planned for. That takes time and allocates. With `dims` or `shapes` it is compiled once, here. Threads may share a
    session, and then take turns.
    """

    def __init__(
        self,
        path_or_bytes: File,
        sess_options: SessionOptions | None = None,
        providers: Sequence[str | tuple[str, Mapping[str, object]]] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **options: Any,
    ) -> None:
        self._file = settled(path_or_bytes)
        self._reopen = partial(InferenceSession, self._file, sess_options, providers, provider_options, **options)
        self._threads = (sess_options.intra_op_num_threads if sess_options else 0) or None
        self._options = {"detections": "none", **({"device": device_for(providers)} if providers else {}), **options}
        given = [*(provider_options or []), *(own[1] for own in providers or [] if not isinstance(own, str))]
        if self._options.get("device") == "cuda" and any(given):
            warnings.warn(
                "the providers' options have no effect in edge_engine, which uses the first GPU", stacklevel=2
            )

        declared = _native.declared(self._file)
        shapes = [shape for _, _, shape in declared["inputs"]] if declared else []
        is_free = any(shape is None or not all(isinstance(size, int) for size in shape) for shape in shapes)
        is_planned_now = not is_free or "dims" in options or "shapes" in options
        self._model = Model(self._file, **self._options) if is_planned_now else None
        if declared:
            self._inputs = [_declared_arg(*tensor) for tensor in declared["inputs"]]
            self._outputs = [_declared_arg(*tensor) for tensor in declared["outputs"]]
            self._metadata = _metadata(declared)
        if self._model and (not declared or self._model.states):
            self._inputs = [_compiled_arg(tensor) for tensor in self._model.inputs]
            self._outputs = [_compiled_arg(tensor) for tensor in self._model.outputs]
            self._metadata = ModelMetadata(self._model.metadata)
        self._start()

    def _start(self) -> None:
        """Makes what does not survive a fork: the threads, and a lock that one of them may hold."""
        self._lock = threading.Lock()
        self._session = self._model._native.session(self._threads, False) if self._model else None
        self._planner = Planner(self._file, Options(**self._options), [arg.name for arg in self._inputs], self._threads)
        self._process = os.getpid()

    def __reduce__(self) -> tuple[partial[InferenceSession], tuple[()]]:
        return self._reopen, ()

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[np.ndarray]:
        """Returns the outputs that are named, or else all, as new arrays. It runs without the GIL."""
        feed = {}
        for arg in self._inputs:
            if (value := input_feed.get(arg.name)) is None:
                raise InvalidArgumentError(f"input {arg.name!r} is missing from {list(input_feed)}")
            feed[arg.name] = value if isinstance(value, np.ndarray) else _as_array(value, arg)
        if len(feed) != len(input_feed):
            raise InvalidArgumentError(f"the model's inputs are {list(feed)}, but it was given {list(input_feed)}")
        wanted = output_names or None
        if self._process != os.getpid():
            self._start()
        with self._lock:
            if self._session is not None:
                return self._session.run(feed, wanted)
            shapes = tuple([array.shape for array in feed.values()])
            if ranged := self._planner.ranged(shapes):
                try:
                    return ranged.run(feed, wanted)
                except InvalidArgumentError as cause:
                    # A range ties together the axes that share a name, which exporters often get wrong.
                    if isinstance(cause, TypeError):
                        raise
            return self._planner.exact(shapes).run(feed, wanted)

    def get_inputs(self) -> list[NodeArg]:
        """In the model's order."""
        return self._inputs

    def get_outputs(self) -> list[NodeArg]:
        """In the model's order."""
        return self._outputs

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says of itself."""
        return self._metadata

    def get_providers(self) -> list[str]:
        """With CUDA first, if it runs on the GPU."""
        return [CUDA, CPU] if self._options.get("device") == "cuda" else [CPU]
