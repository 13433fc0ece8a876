"""Turns a 1080p NV12 frame into a 640x640 letterboxed input, with OpenCV and with edge-engine, on one thread.

frame.py PHOTO      needs opencv-python-headless
"""

import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import cv2
import numpy as np

WIDTH, HEIGHT, SIDE = 1920, 1080, 640


def as_nv12(photo: str) -> np.ndarray:
    pixels = cv2.imread(photo)
    if pixels is None:
        sys.exit(f"cannot read {photo}")
    planar = cv2.cvtColor(cv2.resize(pixels, (WIDTH, HEIGHT)), cv2.COLOR_BGR2YUV_I420)
    return np.vstack([planar[:HEIGHT], planar[HEIGHT:].reshape(2, -1).T.reshape(-1, WIDTH)])


def with_opencv(frame: np.ndarray) -> np.ndarray:
    height = SIDE * HEIGHT // WIDTH
    bar = (SIDE - height) // 2
    small = cv2.resize(cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12), (SIDE, height))
    boxed = cv2.copyMakeBorder(small, bar, bar, 0, 0, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    return cv2.dnn.blobFromImage(boxed, 1 / 255)


def main() -> None:
    cv2.setNumThreads(1)
    frame = as_nv12(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "frame.nv12"), Path(folder, "input.f32")
        frame.tofile(source)
        command = ["cargo", "run", "-q", "--release", "-p", "edge-benches", "--bin", "frame", str(source), str(result)]
        ours = float(subprocess.check_output(command, cwd=Path(__file__).parent))
        levels = 255 * np.abs(np.fromfile(result, np.float32) - with_opencv(frame).ravel()).mean()
    theirs = 1e3 * min(timeit.repeat(lambda: with_opencv(frame), number=1, repeat=300))
    print(f"OpenCV {theirs:.2f} ms, edge-engine {ours:.2f} ms: {theirs / ours:.1f} times; {levels:.2f} levels apart")


if __name__ == "__main__":
    main()
