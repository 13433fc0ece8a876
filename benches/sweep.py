"""Looks for slow cliffs: times seeded single convolutions and poolings beside ONNX Runtime, on one thread.

Both engines take and give channels first, so a lone layer also pays for two changes of layout, which a network pays for
once. A layer that looks slow is therefore timed without them too, by each engine's profiler, and judged by that.

A cliff that both engines share shows in no ratio. So the shapes that are prone to one are then timed inside a network,
beside what this machine's peaks allow for their products that meet no padding.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import peers
from onnx import helper

CHANNELS = [1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 48, 58, 64, 96, 128, 200, 256, 512]
SIDES = {1: [64, 500, 4000], 2: [7, 13, 20, 28, 56, 75, 112, 224], 3: [6, 12, 24, 40]}
# Multiply-adds or comparisons: enough to outlast a call's overhead, and few enough for a quick sweep.
WORK = range(200_000, 400_000_000)


def layer(chance: random.Random) -> tuple[str, onnx.ModelProto] | None:
    kind = chance.choice(["Conv"] * 5 + ["ConvTranspose", "MaxPool", "AveragePool"])
    rank, is_pool = chance.choice([1, 2, 2, 2, 2, 3]), kind.endswith("Pool")
    inputs, outputs, side = chance.choice(CHANNELS), chance.choice(CHANNELS), chance.choice(SIDES[rank])
    window = [chance.choice([2, 3, 3, 5, 7] if is_pool else [1, 1, 2, 3, 3, 3, 5, 7])] * rank
    window[0] = chance.choice([window[0]] * 4 + [1, 3])
    stride, dilation = chance.choice([1, 1, 1, 2, 2, 3]), 1 if is_pool else chance.choice([1, 1, 1, 2, 4])
    pads = chance.choice([[0] * 2 * rank, [size // 2 for size in window] * 2, [0] * rank + [s // 2 for s in window]])
    groups = chance.choice([1, 1, 1, 2, 4, 8, 32, inputs, inputs])
    if groups == inputs > 1:
        outputs = inputs * chance.choice([1, 1, 1, 2])
    pixels = side**rank if kind == "ConvTranspose" else (side // stride) ** rank
    work = pixels * math.prod(window) * (inputs if is_pool else inputs * outputs // groups)
    if inputs % groups or outputs % groups or (max(window) - 1) * dilation >= side or work not in WORK:
        return None
    if max(inputs, outputs) * side**rank * (stride**rank if kind == "ConvTranspose" else 1) > 8_000_000:
        return None

    attributes: dict = {"kernel_shape": window, "strides": [stride] * rank, "pads": pads}
    attributes |= {"ceil_mode": chance.randrange(2)} if is_pool else {"dilations": [dilation] * rank, "group": groups}
    sizes = [inputs, outputs // groups] if kind == "ConvTranspose" else [outputs, inputs // groups]
    weights = [] if is_pool else [onnx.numpy_helper.from_array(np.full(sizes + window, 0.01, np.float32), "w")]
    node = helper.make_node(kind, ["x"] + [tensor.name for tensor in weights], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, inputs] + [side] * rank)
    graph = helper.make_graph(
        [node], kind, [x], [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)], weights
    )
    name = f"{kind} {inputs}{'' if is_pool else f'->{outputs}'} side {side} {attributes}".replace("'", "")
    return name, helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])


def ratio_without_layouts(engine: Path, file: Path, feed: peers.Feed) -> float:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, str(file)
    options.log_severity_level = 3
    session, times = onnxruntime.InferenceSession(file, options), dict[str, list[float]]()
    for _ in range(20):
        session.run(None, feed)
    for event in json.loads(Path(session.end_profiling()).read_text()):
        if event["cat"] == "Node" and not event["args"]["op_name"].startswith("Reorder"):
            times.setdefault(event["name"], []).append(event["dur"] / 1e3)
    steps = json.loads(subprocess.check_output([engine, "profile", file, "--quick", "--json", "--threads=1"]))["steps"]
    inner = [step for at, step in enumerate(steps) if step["kind"] != "copy" or 0 < at < len(steps) - 1]
    return sum(step["time_ms"] for step in inner) / sum(map(statistics.median, times.values()))


class Awkward(NamedTuple):
    kind: str
    inputs: int
    outputs: int
    side: int
    size: int = 3
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    activation: str = "Relu"

    def model(self) -> onnx.ModelProto:
        """A first layer hands it channels last."""
        is_transposed = self.kind == "ConvTranspose"
        sizes = [self.inputs, self.outputs] if is_transposed else [self.outputs, self.inputs // self.groups]
        shapes = {"first": [self.inputs, self.inputs, 3, 3], "w": [*sizes, self.size, self.size]}
        weights = [onnx.numpy_helper.from_array(np.full(dims, 0.01, np.float32), name) for name, dims in shapes.items()]
        pad = (self.size - self.stride) // 2 if is_transposed else self.size // 2 * self.dilation
        attributes: dict = {"strides": [self.stride] * 2, "dilations": [self.dilation] * 2, "pads": [pad] * 4}
        nodes = [
            helper.make_node("Conv", ["x", "first"], ["wide"], pads=[1] * 4),
            helper.make_node(self.kind, ["wide", "w"], ["sums"], name="awkward", group=self.groups, **attributes),
            helper.make_node(self.activation, ["sums"], ["y"]),
            # A second reader keeps the two layers out of a chain, where they would be timed as one.
            helper.make_node("GlobalAveragePool", ["wide"], ["mean"]),
        ]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, self.inputs, self.side, self.side])
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in ("y", "mean")]
        graph = helper.make_graph(nodes, "awkward", [x], results, weights)
        return helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])

    def least_ms(self, gflops: float, gbytes_per_second: float) -> float:
        if self.kind == "ConvTranspose":
            taps = self.side * self.size
            output_side = self.side * self.stride
        else:
            centres = range(0, self.side, self.stride)
            distances = [(tap - self.size // 2) * self.dilation for tap in range(self.size)]
            taps = sum(0 <= centre + distance < self.side for centre in centres for distance in distances)
            output_side = len(centres)
        products = taps**2 * self.inputs * self.outputs / self.groups
        floats = self.inputs * self.side**2 + self.outputs * output_side**2
        return max(2 * products / gflops, 4 * floats / gbytes_per_second) / 1e6


AWKWARD = [
    *(Awkward("Conv", 256, 256, 21, dilation=dilation) for dilation in (6, 12, 18, 24)),
    *(Awkward("ConvTranspose", 24, outputs, 160, 2, 2, activation="Sigmoid") for outputs in (1, 3)),
    Awkward("ConvTranspose", 32, 1, 160, 4, 2, activation="Sigmoid"),
    *(Awkward("Conv", 32, 1, 160, size, activation="Sigmoid") for size in (1, 3)),
    *(Awkward("Conv", 160, 160, 28, stride=stride, groups=10) for stride in (1, 2)),
    Awkward("Conv", 384, 384, 7, groups=24),
]


def times_the_least(engine: Path, file: Path, case: Awkward) -> float:
    onnx.save(case.model(), file)
    report = json.loads(subprocess.check_output([engine, "profile", file, "--quick", "--json", "--threads=1"]))
    peak = report["peaks"][0]
    time_ms = sum(step["time_ms"] for step in report["steps"] if "awkward" in step["nodes"])
    return time_ms / case.least_ms(peak["gflops"], peak["gbytes_per_second"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, default=peers.ENGINE)
    parser.add_argument("--layers", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=float, default=2.5, help="print layers that take this many times as long")
    parser.add_argument("--limit", type=float, default=3, help="fail if one takes this many times as long")
    parser.add_argument("--far", type=float, default=8, help="fail if an awkward layer takes this many times its least")
    args = parser.parse_args()
    chance, ratios, worst = random.Random(args.seed), list[float](), 0.0
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "layer.onnx")
        while len(ratios) < args.layers:
            if not (case := layer(chance)):
                continue
            onnx.save(case[1], file)
            feed = peers.feed_for(file)
            run, theirs, ours = peers.with_onnxruntime(file, feed, 1), math.inf, math.inf
            # Only what looks slow is timed again.
            for _ in range(4):
                theirs = min(theirs, peers.median_ms(run, 0.02))
                ours = min(ours, peers.edge_run(args.engine, file, feed, 1, 0.02).ms)
                if ours < args.show * theirs:
                    break
            else:
                alone = min(ratio_without_layouts(args.engine, file, feed) for _ in range(2))
                worst = max(worst, alone)
                print(f"{ours / theirs:4.1f} times, {alone:.1f} without layouts: {case[0]}", flush=True)
            ratios.append(ours / theirs)
        distances = [times_the_least(args.engine, file, awkward) for awkward in AWKWARD]
    for distance, awkward in zip(distances, AWKWARD, strict=True):
        print(f"{distance:4.1f} times its least: {awkward}")
    print(f"time over ONNX Runtime's: geometric mean {statistics.geometric_mean(ratios):.2f}, most {max(ratios):.2f}")
    print(f"of those listed, without changes of layout: most {worst:.2f}")
    return int(worst > args.limit or max(distances) > args.far)


if __name__ == "__main__":
    sys.exit(main())
