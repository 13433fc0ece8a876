"""Reads a generated page with RapidOCR's own pipeline, on ONNX Runtime and with only its session replaced by ours.

ocr.py [THREADS]      needs the Python package, rapidocr-onnxruntime and Pillow
"""

import sys
import time

import numpy as np
import onnxruntime
from PIL import Image, ImageDraw, ImageFont
from rapidocr_onnxruntime import RapidOCR
from rapidocr_onnxruntime.utils import infer_engine

import edge_engine

LINES = [
    "Check the battery before each flight",
    "Keep the lens clean and dry",
    "Serial number 4821-7730",
    "The motor stops when the cover is open",
    "Maximum load 25 kg",
    "Do not use near water",
    "Charge for three hours before the first use of the robot",
    "Store between 5 and 35 degrees",
    "Made for indoor use",
    "Version 2.4",
]


def page() -> np.ndarray:
    image = Image.new("RGB", (960, 80 + 64 * len(LINES)), "white")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(image).text((40, 40 + 64 * row), line, "black", ImageFont.load_default(30))
    return np.asarray(image)


def seconds_to_read(reader: RapidOCR, pixels: np.ndarray) -> float:
    start = time.perf_counter()
    found, _ = reader(pixels)
    seconds = time.perf_counter() - start
    texts = [text.replace(" ", "") for _, text, _ in found]
    if texts != [line.replace(" ", "") for line in LINES]:
        sys.exit(f"it read {texts}")
    return seconds


def main() -> None:
    threads = int(sys.argv[1]) if sys.argv[1:] else 1
    pixels = page()
    readers = {}
    first = {}
    for engine in (onnxruntime, edge_engine):
        infer_engine.InferenceSession = engine.InferenceSession
        start = time.perf_counter()
        readers[engine] = RapidOCR(intra_op_num_threads=threads)
        seconds_to_read(readers[engine], pixels)
        first[engine] = time.perf_counter() - start
    rounds = np.array([[seconds_to_read(reader, pixels) for reader in readers.values()] for _ in range(7)])
    for engine, later in zip(readers, np.median(rounds, axis=0), strict=True):
        print(f"{engine.__name__:12} loading and the first page {first[engine]:.2f} s, later pages {later:.2f} s")


if __name__ == "__main__":
    main()
