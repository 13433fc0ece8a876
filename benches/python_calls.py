"""Times a call from Python on a model that does next to nothing, and two threads with a session each on a heavy one.

python_calls.py      needs the Python package and onnx
"""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from onnx import TensorProto, helper

import edge_engine


def squaring(shape: list[int | str]) -> bytes:
    ports = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name in "xy"]
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "square", ports[:1], ports[1:])
    return helper.make_model(graph).SerializeToString()


def time_calls() -> None:
    feed = {"x": np.ones((2, 2), np.float32)}
    session = edge_engine.Model(squaring([2, 2])).session()
    fixed = edge_engine.InferenceSession(squaring([2, 2]))
    free = edge_engine.InferenceSession(squaring(["n", "n"]))
    free.run(None, {"x": np.ones((3, 3), np.float32)})
    calls = {
        "Session.run": lambda: session.run(feed),
        "Session.run_in_place": session.run_in_place,
        "InferenceSession.run": lambda: fixed.run(None, feed),
        "the same, within a range": lambda: free.run(None, feed),
    }
    for name, call in calls.items():
        print(f"{name:26} {1e3 * min(timeit.repeat(call, number=1000, repeat=30)):.1f} µs, with the run itself")


def time_threads() -> None:
    model = edge_engine.Model(squaring([512, 512]))
    feed = {"x": np.ones((512, 512), np.float32)}
    sessions = [model.session(1), model.session(1)]

    def work(session: edge_engine.Session) -> None:
        for _ in range(50):
            session.run(feed)

    with ThreadPoolExecutor(2) as threads:
        in_turn = min(timeit.repeat(lambda: list(map(work, sessions)), number=1, repeat=5))
        at_once = min(timeit.repeat(lambda: list(threads.map(work, sessions)), number=1, repeat=5))
    print(f"two threads do {in_turn / at_once:.2f} times the work of one")


if __name__ == "__main__":
    time_calls()
    time_threads()
