"""Runs a detector on a photo, and then a classifier on each of its boxes.

two_stages.py DETECTOR CLASSIFIER PHOTO      needs Pillow

Compile each model with its own preprocessing first, unless it is an export of Ultralytics'.
"""

import sys

from PIL import Image, ImageOps

import edge_engine

# Of a box's longer side. Classifiers are trained with some of the surroundings.
MARGIN = 0.1


def main(detector_path: str, classifier_path: str, photo_path: str) -> None:
    detector = edge_engine.Model(detector_path).session()
    classes = edge_engine.Model(classifier_path)
    classifier = classes.session()
    frame = edge_engine.Frame(ImageOps.exif_transpose(Image.open(photo_path)).convert("RGB"), "rgb")

    to_frame = detector.fill(0, frame)
    detector.run_in_place()
    for found in detector.detections(to_frame):
        left, top, right, bottom = found.box
        side = (1 + 2 * MARGIN) * max(right - left, bottom - top, 1)
        classifier.fill(0, frame.crop((left + right - side) / 2, (top + bottom - side) / 2, side, side))
        classifier.run_in_place()
        best = int(classifier.output(0).argmax())
        name = classes.labels[best] if classes.labels else f"class {best}"
        print(
            f"{found.score:.2f} {found.label or found.class_id} at ({left:.0f}, {top:.0f}) to ({right:.0f}, {bottom:.0f}): {name}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
