import os
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper


@pytest.fixture
def samples():
    """The folder that write-samples filled."""
    return Path(os.environ["EDGE_SAMPLES"])


@pytest.fixture
def write(tmp_path):
    """Saves a graph whose inputs are given by name, with their shapes, and whose output is "y"."""

    def save(nodes, inputs, constants=None, kind=TensorProto.FLOAT, outputs=("y",)):
        graph = helper.make_graph(
            nodes,
            "sample",
            [helper.make_tensor_value_info(name, kind, shape) for name, shape in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], producer_name="tests")
        helper.set_model_props(model, {"character": "a\nb"})
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        path.write_bytes(model.SerializeToString())
        return path

    return save


@pytest.fixture
def doubler(write):
    return write([helper.make_node("Add", ["x", "x"], ["y"])], {"x": ["n", 3]})
