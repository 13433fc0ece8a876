import numpy as np
import pytest
from onnx import helper

import edge_engine

RANDOM = np.random.default_rng(0)


@pytest.fixture
def layer(write):
    weights = RANDOM.normal(size=(16, 3, 3, 3)).astype(np.float32)
    return write([helper.make_node("Conv", ["x", "w"], ["y"])], {"x": ["n", 3, 8, 8]}, {"w": weights})


def pictures(count):
    """In one buffer, as a camera's loop has them."""
    buffer = np.empty((3, 8, 8), np.float32)
    for _ in range(count):
        buffer[:] = RANDOM.random(buffer.shape)
        yield buffer


def test_any_iterable_of_arrays_calibrates(layer, tmp_path):
    report = edge_engine.quantize(layer, tmp_path / "q.onnx", pictures(20))
    assert (report.layers, report.kept) == (1, []) and 0 < report.errors["y"] < 3
    x = {"x": next(pictures(1))[None]}
    exact, rough = (edge_engine.Model(path).session().run(x)["y"] for path in (layer, tmp_path / "q.onnx"))
    assert 0 < np.abs(exact - rough).mean() < 0.02 * exact.std()


def test_frames_calibrate_and_their_preprocessing_is_stored(layer, tmp_path):
    frames = [edge_engine.Frame(RANDOM.integers(0, 256, (8, 8, 3), np.uint8), "bgr") for _ in range(12)]
    edge_engine.quantize(layer, tmp_path / "q.onnx", ({"x": frame} for frame in frames), std=255)
    session = edge_engine.Model(tmp_path / "q.onnx").session()
    session.fill("x", frames[0])
    assert 0.9 < session.input("x").max() <= 1


def test_weights_shrink_without_samples(samples, tmp_path):
    edge_engine.quantize(samples / "language.onnx", tmp_path / "q.onnx", weights="int4")
    assert (tmp_path / "q.onnx").stat().st_size < (samples / "language.onnx").stat().st_size / 5


def test_a_failure_writes_nothing(layer, tmp_path):
    for given, options, error in [
        ([], {}, ValueError),
        ([np.zeros((3, 8, 8))], {}, TypeError),
        ([{"z": np.zeros(3)}], {}, ValueError),
        (pictures(12), {"max_error": 1e-9, "float_budget": 0}, edge_engine.Error),
        (pictures(12), {"precision": "fp16"}, ValueError),
    ]:
        with pytest.raises(error):
            edge_engine.quantize(layer, tmp_path / "q.onnx", given, **options)
    assert not (tmp_path / "q.onnx").exists()
    with pytest.raises(ValueError, match="itself"):
        edge_engine.quantize(layer, layer, pictures(12))
