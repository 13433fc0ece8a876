import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
from typing_extensions import TypeAlias

from ._frame import Frame
from ._options import Options

VERSION: str
File: TypeAlias = str | os.PathLike[str] | bytes

class Declared(TypedDict):
    inputs: list[tuple[str, int, list[int | str | None] | None]]
    outputs: list[tuple[str, int, list[int | str | None] | None]]
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

class Facts(TypedDict):
    inputs: list[tuple[str, str, list[int], list[int]]]
    outputs: list[tuple[str, str, list[int], list[int]]]
    states: list[tuple[str, str, list[int], list[int]]]
    labels: list[str]
    notes: list[str]
    metadata: dict[str, str]
    device: str

class Report(TypedDict):
    layers: int
    kept: list[str]
    errors: dict[str, float]
    wild_samples: list[int]

class Model:
    def __init__(self, file: File, options: Options, pictures: Sequence[str]) -> None: ...
    def facts(self) -> Facts: ...
    def session(self, threads: int | None, touches: bool) -> Session: ...

class Session:
    def run(self, inputs: dict[str, Any], wanted: Sequence[str | int] | None) -> list[np.ndarray]: ...
    def input(self, key: str | int) -> np.ndarray: ...
    def output(self, key: str | int) -> np.ndarray: ...
    def set_shape(self, key: str | int, shape: Sequence[int]) -> None: ...
    def fit_shape(self, key: str | int, frame: Frame) -> None: ...
    def fill(self, key: str | int, frame: Frame, picture: int) -> list[list[float]]: ...
    def detections(self) -> list[tuple[int, list[float], float, int, list[float]]]: ...
    def tie(self, output: str | int, input: str | int) -> None: ...
    def reset_state(self) -> None: ...
    def state_length(self) -> int: ...
    def truncate_state(self, length: int) -> None: ...
    def set_seed(self, seed: int) -> None: ...

def declared(file: File) -> Declared | None: ...
def has_gpu() -> bool: ...
def compile(onnx: File, edge: File, options: Options, pictures: Sequence[str]) -> None: ...
def quantize(
    file: File, output: File, samples: Sequence[object], request: Mapping[str, object], options: Options
) -> Report: ...
