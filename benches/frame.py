"""Turns 1080p frames into inputs, with OpenCV and with edge-engine, on one thread.

frame.py PHOTO      needs the Python package, onnx, opencv-python-headless and Pillow
"""

import sys
import timeit
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from onnx import TensorProto, helper
from PIL import Image

import edge_engine
from edge_engine import Frame

WIDTH = 1920
HEIGHT = 1080
BARS = (114, 114, 114)


def as_nv12(pixels: np.ndarray) -> np.ndarray:
    planar = cv2.cvtColor(pixels, cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planar[:HEIGHT], planar[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)])


def session_for(width: int, height: int, options: dict[str, Any]) -> edge_engine.Session:
    picture = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, height, width])
    model = helper.make_model(helper.make_graph([], "picture", [picture], [picture]))
    return edge_engine.Model(model.SerializeToString(), std=255, **options).session(1)


def race(name: str, frame: Frame, peer: Callable[[], np.ndarray], **options: Any) -> None:
    """`peer` gives bytes of BGR, which are then normalised and laid out as ours are."""

    def theirs() -> np.ndarray:
        return cv2.dnn.blobFromImage(peer(), 1 / 255, swapRB=True)

    expected = theirs()
    session = session_for(expected.shape[3], expected.shape[2], options)
    rounds = [
        [timeit.timeit(work, number=3) / 3 for work in (theirs, lambda: session.fill(0, frame))] for _ in range(60)
    ]
    slow, fast = 1e3 * np.min(rounds, axis=0)
    levels = 255 * np.abs(session.input(0) - expected).mean()
    print(f"{name:34} {slow:6.3f} ms against our {fast:6.3f}: {slow / fast:4.1f} times; {levels:.2f} levels apart")


def race_warps(name: str, frame: Frame, decode: Callable[[], np.ndarray]) -> None:
    for size, degrees, scale in [((112, 112), 20, 0.4), ((320, 48), -5, 1.0), ((192, 256), 35, 0.3)]:
        matrix = cv2.getRotationMatrix2D((900, 400), degrees, scale)
        matrix[:, 2] += np.array(size) / 2 - (900, 400)

        def warp(matrix: np.ndarray = matrix, size: tuple[int, int] = size) -> np.ndarray:
            return cv2.warpAffine(decode(), matrix, size, borderValue=BARS)

        race(f"{name}, warped to {size[0]}x{size[1]}", frame.warp(matrix, size), warp)


def main() -> None:
    cv2.setNumThreads(1)
    photo = cv2.imread(sys.argv[1])
    if photo is None:
        sys.exit(f"cannot read {sys.argv[1]}")
    bgr = cv2.resize(photo, (WIDTH, HEIGHT))
    nv12 = as_nv12(bgr)
    image = Image.fromarray(bgr)

    def decode() -> np.ndarray:
        return cv2.cvtColor(nv12, cv2.COLOR_YUV2BGR_NV12)

    def letterbox() -> np.ndarray:
        return cv2.copyMakeBorder(cv2.resize(decode(), (640, 360)), 140, 140, 0, 0, cv2.BORDER_CONSTANT, value=BARS)

    def shrink() -> np.ndarray:
        return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))

    race("NV12, letterboxed to 640x640", Frame(nv12, "nv12"), letterbox, fit="letterbox")
    race_warps("NV12", Frame(nv12, "nv12"), decode)
    race_warps("BGR", Frame(bgr, "bgr"), lambda: bgr)
    race("BGR, antialiased beside Pillow", Frame(bgr, "bgr"), shrink, antialias=True)


if __name__ == "__main__":
    main()
