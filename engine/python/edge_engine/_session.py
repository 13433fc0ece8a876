"""One stream of runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ._frame import Frame, Transform

if TYPE_CHECKING:
    from . import _native


class Detection(NamedTuple):
    """One object that a run found."""

    box: tuple[float, ...]
    """Left, top, right and bottom."""
    score: float
    class_id: int
    label: str | None
    picture: int
    """Of the batch."""
    extra: list[float]
    """The rest of its row, such as key points, in the input's pixels."""


class Session:
    """Inputs, outputs and working memory, from `Model.session`. One thread uses it at a time.

    An input or an output is chosen by its name or its position.
    """

    def __init__(self, native: _native.Session, outputs: Sequence[str], labels: Sequence[str]) -> None:
        self._native = native
        self._outputs = outputs
        self._labels = labels

    def run(self, inputs: Mapping[str, np.ndarray | Frame] | None = None) -> dict[str, np.ndarray]:
        """Runs once, without the GIL, and returns copies of the outputs by name.

        Each input that is given takes its sizes from the array or the frame, within the model's ranges. The others keep
        their contents.
        """
        return dict(zip(self._outputs, self._native.run(dict(inputs or {}), None)))

    def run_in_place(self) -> None:
        """As `run`, and copies nothing: write through `input` or `fill`, and read through `output`."""
        self._native.run({}, [])

    def input(self, key: str | int) -> np.ndarray:
        """The input's own memory, in its present shape. It keeps the session's memory alive.

        Do not touch it while another thread runs the session.
        """
        return self._native.input(key)

    def output(self, key: str | int) -> np.ndarray:
        """As `input`, for an output of the last run. It is read-only, and the next run writes over it."""
        return self._native.output(key)

    def set_shape(self, key: str | int, shape: Sequence[int]) -> None:
        """Gives an input another shape within its ranges. Ask for its view again afterwards."""
        self._native.set_shape(key, shape)

    def fit_shape(self, key: str | int, frame: Frame) -> None:
        """Gives an input the smallest valid shape that holds a frame in its own proportions."""
        self._native.fit_shape(key, frame)

    def fill(self, key: str | int, frame: Frame, picture: int = 0) -> Transform:
        """Fills one picture of an input's batch with the model's preprocessing, and returns the way back."""
        return Transform(np.array(self._native.fill(key, frame, picture)))

    def detections(self, to_frame: Transform | Sequence[Transform] | None = None) -> list[Detection]:
        """What the last run found. With what `fill` returned, for each picture, boxes are in the frame's pixels."""
        found = []
        for picture, box, score, class_id, extra in self._native.detections():
            back = to_frame[picture] if isinstance(to_frame, Sequence) else to_frame
            label = self._labels[class_id] if class_id < len(self._labels) else None
            found.append(
                Detection(back.box_to_frame(box) if back else tuple(box), score, class_id, label, picture, extra)
            )
        return found

    def tie(self, output: str | int, input: str | int) -> None:
        """Makes an input the model's state: after each run it receives this output. It starts as zeros."""
        self._native.tie(output, input)

    def reset_state(self) -> None:
        """Starts a new stream: every state becomes zero, and one that grows becomes its shortest."""
        self._native.reset_state()

    @property
    def state_length(self) -> int:
        """The present length of the state that grows."""
        return self._native.state_length()

    def truncate_state(self, length: int) -> None:
        """Cuts each state that grows back to at most this length."""
        self._native.truncate_state(length)

    def set_seed(self, seed: int) -> None:
        """Starts the random operators' numbers again."""
        self._native.set_seed(seed)
