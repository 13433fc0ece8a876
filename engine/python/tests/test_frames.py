import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import edge_engine
from edge_engine import Frame

PHOTO = np.random.default_rng(0).integers(0, 256, (24, 36, 3), np.uint8)


@pytest.fixture
def seen(write):
    """What an input of a width and a height gets from a frame."""

    def convert(frame, width=36, height=24, **options):
        path = write([helper.make_node("Identity", ["x"], ["y"])], {"x": [1, height, width, 3]})
        return edge_engine.Model(path, std=1, **options).session().run({"x": frame})["y"][0]

    return convert


def test_any_layout_of_an_array_is_a_frame(seen):
    assert np.shares_memory(Frame(PHOTO[2:9, 5:20], "rgb").planes[0], PHOTO)
    for view in (PHOTO[2:9, 5:20], PHOTO[::-1], PHOTO[:, ::2], PHOTO[..., ::-1], PHOTO.transpose(1, 0, 2)):
        assert (seen(Frame(view, "rgb"), view.shape[1], len(view)) == view).all()
    assert (seen(Frame(PHOTO, "bgr")) == PHOTO[..., ::-1]).all()
    depths = PHOTO[..., 0].astype(">u2") * 200
    assert np.allclose(seen(Frame(depths, "grey16"))[..., 0] * 257, depths, atol=0.02)


def test_planes_may_be_stacked_or_apart(seen):
    luma, u, v = PHOTO[..., 0], PHOTO[::2, ::2, 1], PHOTO[::2, ::2, 2]
    expected = seen(Frame([luma, u, v], "i420"))
    assert (seen(Frame(np.concatenate([luma, u, v], None).reshape(36, 36), "i420")) == expected).all()
    assert (seen(Frame(np.vstack([luma, np.dstack([u, v]).reshape(12, 36)]), "nv12")) == expected).all()
    assert (seen(Frame([luma, np.dstack([v, u])], "nv21")) == expected).all()


def test_antialiasing_is_pillows(seen):
    expected = np.asarray(Image.fromarray(PHOTO).resize((11, 7), Image.Resampling.BILINEAR))
    assert np.abs(seen(Frame(Image.fromarray(PHOTO), "rgb"), 11, 7, antialias=True) - expected).max() <= 1


def test_crops_turn_warp_and_pass_the_edge(seen):
    frame = Frame(PHOTO, "rgb")
    assert np.allclose(seen(frame.crop(4, 2, 20, 20, degrees=90), 20, 20), np.rot90(PHOTO[2:22, 4:24]), atol=0.01)
    moved = np.pad(PHOTO, [(3, 0), (5, 0), (0, 0)], constant_values=7)[:24, :36]
    for part in (frame.crop(-5, -3, 36, 24), frame.warp([[1, 0, 5], [0, 1, 3]], (36, 24))):
        assert np.allclose(seen(part, border=7), moved, atol=0.01)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: Frame(PHOTO, "grey"), "shape"),
        (lambda: Frame(PHOTO / 255, "rgb"), "float64"),
        (lambda: Frame(PHOTO, "RGB8"), "choose from"),
        (lambda: Frame(PHOTO[:0], "rgb"), "not a picture"),
        (lambda: Frame(Image.fromarray(PHOTO), "bgr"), "mode is RGB"),
        (lambda: Frame(Image.fromarray(PHOTO).convert("P"), "grey"), "mode is P"),
        (lambda: Frame(PHOTO[:23, :, 0], "nv12"), "not a whole"),
        (lambda: Frame([PHOTO[..., 0], PHOTO[:3, :, 0]], "nv12"), "plane 1"),
        (lambda: Frame(PHOTO, "rgb").crop(0, 0, 0, 5), "empty"),
    ],
)
def test_what_is_no_frame_is_refused(seen, make, text):
    with pytest.raises(edge_engine.InvalidArgumentError, match=text):
        seen(make())


def test_a_stock_export_gives_named_boxes_in_the_frame(samples):
    session = edge_engine.Model(samples / "yolo.onnx", min_score=0.6).session()
    back = session.fill("images", Frame(np.zeros((64, 128), np.uint8), "grey"))
    session.run_in_place()
    assert [(found.label, found.box) for found in session.detections(back)] == [("cat", (16, 16, 48, 48))]
    assert back.to_frame([[32, 32]]).tolist() == [[64, 32]]


def test_the_example_names_each_box(samples, tmp_path):
    photo = np.zeros((64, 128), np.uint8)
    photo[10:54, 10:54] = 255
    Image.fromarray(photo).save(tmp_path / "photo.png")
    example = Path(__file__).parent.parent / "examples/two_stages.py"
    command = [sys.executable, example, samples / "yolo.onnx", samples / "classifier.edge", tmp_path / "photo.png"]
    assert subprocess.check_output(command, text=True).startswith("0.90 cat at (16, 16) to (48, 48): bright")
