import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import edge_engine as ort


def ones(*shape):
    return np.ones(shape, np.float32)


def test_it_describes_the_model_as_onnx_runtime_does(doubler, tmp_path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = ort.InferenceSession(doubler.read_bytes(), options, providers=[("CPUExecutionProvider", {})])
    assert session.get_inputs() == [ort.NodeArg("x", "tensor(float)", ["n", 3])]
    assert [output.name for output in session.get_outputs()] == ["y"]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.custom_metadata_map) == ("tests", "sample", {"character": "a\nb"})
    assert pickle.loads(pickle.dumps(session)).run(["y"], {"x": [[1, 2, 3]]})[0].tolist() == [[2, 4, 6]]

    ort.compile(doubler, tmp_path / "m.edge", dims={"n": (1, 4)})
    assert ort.InferenceSession(tmp_path / "m.edge").get_inputs()[0].shape == [None, 3]


def test_it_plans_again_only_when_a_size_leaves_its_range(doubler, caplog):
    session = ort.InferenceSession(doubler)
    with caplog.at_level(logging.INFO, "edge_engine"):
        for rows in [5, 5, *range(1, 200), 3, 0]:
            assert session.run(None, {"x": ones(rows, 3)})[0].tolist() == [[2] * 3] * rows
    assert 3 <= len(caplog.messages) <= 10


def test_sizes_that_share_a_name_need_not_agree(write):
    path = write([helper.make_node("Concat", ["a", "b"], ["y"], axis=0)], {"a": ["n"], "b": ["n"]})
    session = ort.InferenceSession(path)
    for a, b in [(2, 2), (3, 3), (4, 1), (2, 2)]:
        assert session.run(None, {"a": ones(a), "b": ones(b)})[0].shape == (a + b,)


def test_a_model_that_takes_no_range_is_compiled_for_each_shape(write, caplog):
    session = ort.InferenceSession(write([helper.make_node("Det", ["x"], ["y"])], {"x": ["n", "n"]}))
    for side in (2, 3, 4, 2):
        assert session.run(None, {"x": 2 * np.eye(side, dtype=np.float32)})[0] == 2**side
    assert "each new shape" in caplog.text


def test_wrong_calls_are_named_and_do_no_harm(doubler):
    session = ort.InferenceSession(doubler)
    for rows in (1, 2):
        session.run(None, {"x": ones(rows, 3)})
    for names, feed, text in [
        (None, {}, "missing"),
        (None, {"x": ones(1, 3), "z": ones(1)}, "'z'"),
        (None, {"x": ones(2, 4)}, r"\[2, 4\]"),
        (None, {"x": ones(3)}, r"\[3\]"),
        (None, {"x": np.ones((2, 3))}, "float64"),
        (["w"], {"x": ones(1, 3)}, 'no output "w"'),
    ]:
        with pytest.raises(ort.InvalidArgumentError, match=text):
            session.run(names, feed)
    assert session.run(None, {"x": ones(50, 3)})[0].sum() == 300


def test_threads_share_a_session(doubler):
    session = ort.InferenceSession(doubler)
    with ThreadPoolExecutor(4) as threads:
        totals = threads.map(lambda rows: session.run(None, {"x": ones(rows, 3)})[0].sum(), list(range(1, 30)) * 9)
    assert list(totals) == [6 * rows for rows in range(1, 30)] * 9


def test_nothing_is_passed_over_in_silence(doubler):
    with pytest.warns(UserWarning, match="OpenVINO"):
        session = ort.InferenceSession(doubler, providers=["OpenVINOExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ["CPUExecutionProvider"]
    with pytest.warns(UserWarning), pytest.raises(ort.UnsupportedError):
        ort.InferenceSession(doubler, providers=["OpenVINOExecutionProvider"])
    with pytest.warns(UserWarning, match="optimized_model_filepath"):
        ort.SessionOptions().optimized_model_filepath = "faster.onnx"
