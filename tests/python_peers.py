"""Compares the Python package with its peers: InferenceSession on folders of ONNX's test layout, and a YOLO head's
detections with torchvision's.

python_peers.py CASE...      needs the package, onnx and torchvision
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
import torchvision
from onnx import TensorProto, helper, numpy_helper

import edge_engine

# Of an output's spread. Integer kernels round differently from engine to engine.
LIMITS = {"int8": 0.2, "fp16": 3e-2, "": 1e-3}


def tensors(folder, role):
    count = len(list(folder.glob(f"{role}_*.pb")))
    return [onnx.load_tensor(folder / f"{role}_{index}.pb") for index in range(count)]


def check_case(case):
    session = edge_engine.InferenceSession(case / "model.onnx")
    limit = next(limit for word, limit in LIMITS.items() if word in case.name)
    folders = sorted(case.glob("test_data_set_*"))
    assert folders, case
    for folder in folders:
        feed = {tensor.name: numpy_helper.to_array(tensor) for tensor in tensors(folder, "input")}
        for got, wanted in zip(
            session.run(None, feed), map(numpy_helper.to_array, tensors(folder, "output")), strict=True
        ):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), folder
            if wanted.dtype.kind != "f" or wanted.size == 0:
                assert np.array_equal(got, wanted), folder
                continue
            wanted = wanted.astype(float)
            spread = np.linalg.norm(wanted - wanted.mean()) or np.linalg.norm(wanted) or 1
            assert np.linalg.norm(got - wanted) <= limit * spread, folder


def check_detections(seed):
    """A head of YOLOv8's size, in which clusters of boxes contend."""
    random = np.random.default_rng(seed)
    objects = np.hstack([random.uniform(0, 640, (40, 2)), random.uniform(20, 200, (40, 2))])
    boxes = objects[random.integers(40, size=8400)] * random.normal(1, 0.05, (8400, 4))
    scores = random.random((8400, 80)) ** random.choice([300, 3000]) * (np.arange(80) < random.choice([3, 80]))
    head = np.hstack([boxes, scores]).astype(np.float32)
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 84, 8400])
    file = helper.make_model(helper.make_graph([], "head", [port], [port])).SerializeToString()
    model = edge_engine.Model(file, detections="yolo", max_overlap=0.45, labels=list(map(str, range(80))))
    got = model.session().run({"x": head.T[None]})["detections"]

    rows = torch.from_numpy(head[head[:, 4:].max(axis=1) > 0.25])
    corners = torchvision.ops.box_convert(rows[:, :4], "cxcywh", "xyxy")
    best, classes = rows[:, 4:].max(dim=1)
    kept = torchvision.ops.batched_nms(corners, best, classes, 0.45)[:300]
    wanted = torch.column_stack([corners, best, classes])[kept].numpy()
    assert len(wanted) > 0 and sorted(got.tolist()) == sorted(wanted.tolist()), seed


for path in sys.argv[1:]:
    check_case(Path(path))
for number in range(20):
    check_detections(number)
print(f"{len(sys.argv) - 1} cases and 20 heads match")
