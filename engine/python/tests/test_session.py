import gc
import logging
import multiprocessing
import threading

import numpy as np
import pytest
from onnx import TensorProto, helper

import edge_engine

X = np.arange(12, dtype=np.float32).reshape(4, 3)


def ranged(path):
    return edge_engine.Model(path, dims={"n": (0, 8)})


def test_a_run_takes_its_sizes_from_the_arrays_and_returns_copies(doubler):
    session = ranged(doubler).session()
    results = [session.run({"x": X[:rows]})["y"] for rows in (4, 0, 1)]
    assert [result.tolist() for result in results] == [(2 * X[:rows]).tolist() for rows in (4, 0, 1)]
    assert results[0].flags.writeable and results[0].flags.owndata


def test_a_compiled_file_opens_by_its_path_or_its_bytes(doubler, tmp_path):
    edge_engine.compile(doubler, tmp_path / "m.edge", metadata={"version": "7"})
    for file in (tmp_path / "m.edge", (tmp_path / "m.edge").read_bytes()):
        model = edge_engine.Model(file)
        assert model.inputs == [("x", np.float32, (1, 3), (1, 3))] and model.metadata["version"] == "7"
        assert model.session().run({"x": X[:1]})["y"].tolist() == [[0, 2, 4]]


def test_views_share_the_sessions_memory_and_outlive_it(write):
    path = write([helper.make_node("Neg", ["x"], ["y"])], {"x": [1 << 20]})
    session = edge_engine.Model(path).session()
    given = session.input("x")
    given[:] = 3
    session.run_in_place()
    result = session.output("y")[5:]
    given[:] = 4
    session.run_in_place()
    assert result[0] == -4
    del session
    gc.collect()
    others = [edge_engine.Model(path).session() for _ in range(3)]
    given[:] = 9
    assert (result == -4).all() and all((other.input(0) == 0).all() for other in others)
    with pytest.raises(ValueError):
        result.flags.writeable = True


@pytest.mark.parametrize(
    "array",
    [X[::-1], X[::2], np.asfortranarray(X), X.astype(">f4"), np.broadcast_to(X[1], (4, 3)), X.T.copy().T[:, ::-1]],
)
def test_arrays_need_not_be_contiguous(doubler, array):
    assert (ranged(doubler).session().run({"x": array})["y"] == 2 * array).all()


def test_an_input_may_be_given_a_view_of_itself(doubler):
    session = ranged(doubler).session()
    session.run({"x": X})
    assert (session.run({"x": session.input("x")[::-1]})["y"] == 2 * X[::-1]).all()


@pytest.mark.parametrize(
    "dtype", ["float16", "float64", "int8", "uint16", "int32", "uint32", "int64", "uint64", "bool"]
)
def test_each_type_comes_back_as_it_went_in(write, dtype):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    session = edge_engine.Model(write([helper.make_node("Identity", ["x"], ["y"])], {"x": []}, kind=kind)).session()
    result = session.run({"x": np.dtype(dtype).type(1)})["y"]
    assert (result.dtype, result.shape, result.item()) == (dtype, (), 1)


@pytest.mark.parametrize(
    ("inputs", "error", "text"),
    [
        ({"x": X.astype(np.float64)}, TypeError, "takes float32, but was given float64"),
        ({"x": X.astype(np.int32)}, TypeError, "int32"),
        ({"x": X.astype(object)}, TypeError, "object"),
        ({"x": X.tolist()}, TypeError, "not a list"),
        ({"x": X.T}, ValueError, r"was given \[3, 4\]"),
        ({"x": X[0]}, ValueError, r"was given \[3\]"),
        ({"x": np.zeros((9, 3), np.float32)}, ValueError, "9, 3"),
        ({"z": X}, ValueError, 'no input "z"'),
        ({}, ValueError, "never given"),
    ],
)
def test_wrong_inputs_are_named_and_do_no_harm(doubler, inputs, error, text):
    session = ranged(doubler).session()
    with pytest.raises(error, match=text) as raised:
        session.run(inputs)
    assert isinstance(raised.value, edge_engine.Error)
    assert (session.run({"x": X})["y"] == 2 * X).all()


def test_each_kind_of_failure_has_its_exception(write, doubler, tmp_path):
    with pytest.raises(OSError, match="absent"):
        edge_engine.Model(tmp_path / "absent.onnx")
    with pytest.raises(edge_engine.InvalidModelError, match="HTML"):
        edge_engine.Model(b"<html>")
    with pytest.raises(edge_engine.UnsupportedError, match="Oracle"):
        edge_engine.Model(write([helper.make_node("Oracle", ["x"], ["y"])], {"x": [1]}))
    with pytest.raises(ValueError, match="fp16"):
        edge_engine.Model(doubler, precision="half")
    with pytest.raises(TypeError, match="presicion"):
        edge_engine.Model(doubler, presicion="fp16")
    path = write([helper.make_node("Gather", ["t", "x"], ["y"])], {"x": [1]}, {"t": X}, TensorProto.INT64)
    with pytest.raises(edge_engine.RunError, match="7"):
        edge_engine.Model(path).session().run({"x": np.array([7])})


def test_the_compilers_notes_reach_logging(write, caplog):
    pool = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2])
    with caplog.at_level(logging.WARNING, "edge_engine"):
        model = edge_engine.Model(write([pool], {"x": [1, 1, 4]}, kind=TensorProto.DOUBLE))
    assert caplog.messages == model.notes != []


def test_state_is_tied_or_stored(write):
    add = helper.make_node("Add", ["x", "total"], ["next"])
    path = write([add, helper.make_node("Neg", ["next"], ["y"])], {"x": [3], "total": [3]}, outputs=["y", "next"])
    tied = edge_engine.Model(path).session()
    tied.tie("next", "total")
    for session in (tied, edge_engine.Model(path, states={"next": "total"}).session()):
        assert [session.run({"x": X[0]})["y"][2] for _ in range(3)] == [-2, -4, -6]
        session.reset_state()
        assert session.run()["y"][2] == -2


def test_a_run_releases_the_gil_and_admits_one_thread(write):
    """The main thread can only find the session busy while another thread is inside a run."""
    session = edge_engine.Model(write([helper.make_node("MatMul", ["x", "x"], ["y"])], {"x": [400, 400]})).session(1)
    session.input("x")[:] = 1
    stop = threading.Event()

    def keep_running():
        while not stop.is_set():
            session.run_in_place()

    worker = threading.Thread(target=keep_running)
    worker.start()
    with pytest.raises(edge_engine.RunError, match="another thread"):
        try:
            for _ in range(2000):
                stop.wait(0.005)
                session.reset_state()
        finally:
            stop.set()
    worker.join()
    assert session.output("y")[0, 0] == 400


def doubled(model):
    return model.session(2).run({"x": X})["y"]


def fail(model):
    model.session().run({"x": X.T})


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_models_and_errors_cross_processes(doubler, method):
    model = ranged(doubler)
    busy = model.session(2)
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert all((result == 2 * X).all() for result in pool.map_async(doubled, [model] * 3).get(60))
        with pytest.raises(edge_engine.InvalidArgumentError):
            pool.apply_async(fail, [model]).get(60)
    assert (busy.run({"x": X})["y"] == 2 * X).all()


def test_a_forked_child_runs_what_it_inherited(samples):
    session = edge_engine.Model(samples / "detector.edge").session(2)
    other = edge_engine.InferenceSession(samples / "layer.onnx")
    ones = {other.get_inputs()[0].name: np.ones((1, 64, 16, 16), np.float32)}
    expected = other.run(None, ones)[0]

    def check():
        assert session.run({"images": np.zeros((1, 3, 64, 64), np.float32)})["detections"].shape == (0, 5)
        assert (other.run(None, ones)[0] == expected).all()

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
