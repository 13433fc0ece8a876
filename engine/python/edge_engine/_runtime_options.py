"""The options and the queries of ONNX Runtime that scripts usually touch."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from . import _native
from ._errors import UnsupportedError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """Every level gives the same plan."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Both give the same plan."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass
class SessionOptions:
    """Only `intra_op_num_threads` counts. Setting a field that is not listed here gives a warning."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    log_severity_level: int = 2
    log_verbosity_level: int = 0

    def __setattr__(self, name: str, value: object) -> None:
        if name not in self.__dataclass_fields__:
            warnings.warn(f"SessionOptions.{name} has no effect in edge_engine", stacklevel=2)
        super().__setattr__(name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Warns that it has no effect."""
        warnings.warn(f"the session's entry {key}={value} has no effect in edge_engine", stacklevel=2)


@dataclass
class RunOptions:
    """It has no effect on a run."""

    log_severity_level: int = 2


def get_available_providers() -> list[str]:
    """With CUDA first, if there is a GPU."""
    return [CUDA, CPU] if _native.has_gpu() else [CPU]


def get_device() -> str:
    """Either "GPU" or "CPU"."""
    return "GPU" if _native.has_gpu() else "CPU"


def device_for(providers: Sequence[str | tuple[str, Mapping[str, object]]]) -> Literal["cpu", "cuda"]:
    """That of the first provider that can be had. It warns of those that it passes over."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers]
    for name in names:
        if name == CPU:
            return "cpu"
        if name in (CUDA, "TensorrtExecutionProvider") and _native.has_gpu():
            return "cuda"
        warnings.warn(f"{name} is not available, so the next provider is tried", stacklevel=3)
    raise UnsupportedError(f"none of {names} is available\nhelp: add {CPU}")
