"""Pictures in the caller's arrays, and the way from an input back to them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from ._errors import InvalidArgumentError, WrongTypeError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    class _Picture(Protocol):
        """Pillow's images, which NumPy reads though its `ArrayLike` leaves them out."""

        @property
        def __array_interface__(self) -> object: ...


_PIXEL_BYTES = {"rgb": 3, "bgr": 3, "rgba": 4, "bgrx": 4, "grey": 1, "grey16": 2, "yuyv": 2, "uyvy": 2}
_PLANAR = ("nv12", "nv21", "nv16", "i420")


class _Rectangle(NamedTuple):
    place: tuple[float, float, float, float]
    degrees: float


class _Warp(NamedTuple):
    matrix: list[list[float]]
    width: float
    height: float


def _lines(pixels: ArrayLike, format: str) -> NDArray[np.uint8]:
    """The bytes of each line. They are copied only if they are not adjacent, or the lines go upwards."""
    array = np.asarray(pixels)
    wanted = np.dtype("<u2" if format == "grey16" else "u1")
    if (array.dtype.kind, array.dtype.itemsize) != ("u", wanted.itemsize):
        raise WrongTypeError(f"a {format} frame holds {wanted}, not {array.dtype}")
    if array.ndim not in (2, 3) or array.size == 0:
        raise InvalidArgumentError(f"an array of shape {array.shape} is not a picture")
    if array.dtype != wanted or not array[0].flags.c_contiguous or array.strides[0] < array[0].nbytes:
        array = np.ascontiguousarray(array, wanted)
    first_line = array[0].reshape(-1).view(np.uint8)
    return np.lib.stride_tricks.as_strided(first_line, (len(array), first_line.size), (array.strides[0], 1))


def _stacked_planes(lines: NDArray[np.uint8], format: str) -> list[NDArray[np.uint8]]:
    """From one array in which the chroma follows the luma, as OpenCV keeps it."""
    total, width = lines.shape
    height = total // 2 if format == "nv16" else total * 2 // 3
    if width % 2 or total % (2 if format == "nv16" else 3):
        raise InvalidArgumentError(f"{lines.shape} is not a whole {format} frame\nhelp: give a list of its planes")
    if format != "i420":
        return [lines[:height], lines[height:]]
    return [lines[:height], *lines[height:].reshape(2, height // 2, width // 2)]


class Frame:
    """A picture that `Session.fill` resizes, converts and normalises in one pass. It shares the array's memory.

    `pixels` is an array as OpenCV has it, an image of Pillow's, or a list of planes. `format` is "bgr" for OpenCV's
    pictures and "rgb" for Pillow's, or "rgba", "bgrx", "grey", "grey16", "nv12", "nv21", "nv16", "i420", "yuyv" or
    "uyvy". `color_space` is the meaning of Y, U and V.
    """

    def __init__(
        self,
        pixels: ArrayLike | Sequence[ArrayLike] | _Picture,
        format: str,
        color_space: Literal["bt601", "bt601-full", "bt709", "bt709-full"] = "bt601",
    ) -> None:
        if format not in _PIXEL_BYTES and format not in _PLANAR:
            raise InvalidArgumentError(f"the format is {format!r}\nhelp: choose from {[*_PIXEL_BYTES, *_PLANAR]}")
        self.format = format
        self.color_space = color_space
        self._rectangle: _Rectangle | None = None
        self._warp: _Warp | None = None
        if format in _PLANAR and isinstance(pixels, (list, tuple)):
            self.planes = [_lines(plane, format) for plane in pixels]
        elif format in _PLANAR:
            self.planes = _stacked_planes(_lines(np.asarray(pixels), format), format)
        else:
            self.planes = [_lines(_whole_pixels(pixels, format), format)]
        if not self.planes:
            raise InvalidArgumentError("a frame has no planes")
        self.height: int = len(self.planes[0])
        self.width: int = self.planes[0].shape[1] // _PIXEL_BYTES.get(format, 1)

    def crop(self, x: float, y: float, width: float, height: float, degrees: float = 0.0) -> Frame:
        """A rectangle of the whole frame, turned clockwise about its centre. What passes the edge is padded."""
        return self._showing(_Rectangle((x, y, width, height), degrees), None)

    def warp(self, matrix: ArrayLike, size: tuple[float, float]) -> Frame:
        """What OpenCV's `warpAffine` makes of the whole frame with this matrix, and this width and height."""
        numbers = np.asarray(matrix, float)
        if numbers.shape != (2, 3):
            raise InvalidArgumentError(f"a warp's matrix has shape (2, 3), not {numbers.shape}")
        return self._showing(None, _Warp(numbers.tolist(), *size))

    def _showing(self, rectangle: _Rectangle | None, warp: _Warp | None) -> Frame:
        frame = copy.copy(self)
        frame._rectangle = rectangle
        frame._warp = warp
        return frame


def _whole_pixels(pixels: object, format: str) -> np.ndarray:
    mode = getattr(pixels, "mode", None)
    if mode is not None and mode != {"rgb": "RGB", "rgba": "RGBA", "grey": "L", "grey16": "I;16"}.get(format):
        raise InvalidArgumentError(f'the image\'s mode is {mode}, not {format}\nhelp: use .convert("RGB") and "rgb"')
    array = np.asarray(pixels)
    channels = 1 if format == "grey16" else _PIXEL_BYTES[format]
    if (array.shape[2:] or (1,)) != (channels,):
        raise InvalidArgumentError(f"a {format} frame has shape (height, width, {channels}), not {array.shape}")
    return array


@dataclass(frozen=True, eq=False)
class Transform:
    """Leads from an input back to the whole frame. Positions are in pixels from the top left corner."""

    matrix: NDArray[np.float64]
    """Of shape (2, 3). It multiplies (x, y, 1)."""

    def to_frame(self, points: ArrayLike) -> NDArray[np.float64]:
        """For points whose last axis is x and y."""
        return np.asarray(points, float) @ self.matrix[:, :2].T + self.matrix[:, 2]

    def box_to_frame(self, box: Sequence[float]) -> tuple[float, float, float, float]:
        """The smallest upright box that holds one of the input. Both are left, top, right and bottom."""
        left, top, right, bottom = box
        xs, ys = self.to_frame([(left, top), (right, top), (left, bottom), (right, bottom)]).T.tolist()
        return min(xs), min(ys), max(xs), max(ys)
