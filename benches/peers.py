"""Times edge-run beside the other engines that are installed: same file, input and threads, in turns.

peers.py MODEL.onnx... [--threads N] [--chart FILE.svg]

Needs onnx and onnxruntime. Where they are installed, it adds openvino; ncnn, with its converter pnnx; and XNNPACK, from
ai-edge-litert, for a model that has its MODEL.tflite beside it. A chart needs matplotlib. --engine may be a script that
starts an emulator.

Inputs are the tensors in test_data_set_0 beside a model, or else random. Each figure is the lowest of the rounds'
medians, in ms. The clock and the temperature are those at the end of edge-run's last turn.
"""

import argparse
import importlib.util
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

Feed = dict[str, np.ndarray]
Run = Callable[[], object]
ENGINE = Path(__file__).parent.parent / "target/release/edge-run"


def with_onnxruntime(model: Path, feed: Feed, threads: int) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, feed)


def with_openvino(model: Path, feed: Feed, threads: int) -> Run:
    # Importing its converter would report usage over the network.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    core = importlib.import_module("openvino").Core()
    graph = core.read_model(model)
    graph.reshape({name: list(value.shape) for name, value in feed.items()})
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)


def with_ncnn(model: Path, feed: Feed, threads: int) -> Run:
    ncnn = importlib.import_module("ncnn")
    net = ncnn.Net()
    net.opt.num_threads = threads
    for narrowing in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{narrowing}", False)
    shapes = ",".join(str(list(value.shape)).replace(" ", "") for value in feed.values())
    if any(node.op_type == "DequantizeLinear" for node in onnx.load(model, load_external_data=False).graph.node):
        raise RuntimeError("pnnx converts no quantized model")
    # The package's own launcher imports PyTorch, which a board rarely has.
    converter = importlib.util.find_spec("pnnx")
    if converter is None or converter.origin is None:
        raise RuntimeError("pnnx is not installed")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.onnx").symlink_to(model.resolve())
        command = [str(Path(converter.origin).with_name("pnnx")), "m.onnx", f"inputshape={shapes}", "fp16=0"]
        subprocess.run(command, cwd=folder, capture_output=True, check=False)
        if net.load_param(f"{folder}/m.ncnn.param") or net.load_model(f"{folder}/m.ncnn.bin"):
            raise RuntimeError("pnnx could not convert it")

    def run() -> None:
        with net.create_extractor() as extractor:
            for name, value in zip(net.input_names(), feed.values(), strict=True):
                extractor.input(name, ncnn.Mat(value[0]))
            if any(extractor.extract(name)[0] for name in net.output_names()):
                raise RuntimeError("a layer failed")

    run()
    return run


def with_xnnpack(model: Path, feed: Feed, threads: int) -> Run:
    converted = model.with_suffix(".tflite")
    if not converted.exists():
        raise RuntimeError(f"there is no {converted.name} beside it")
    lite = importlib.import_module("ai_edge_litert.interpreter").Interpreter(str(converted), num_threads=threads)
    lite.allocate_tensors()
    for port, value in zip(lite.get_input_details(), feed.values(), strict=True):
        wanted = tuple(port["shape"])
        # Converters usually put the channels last.
        given = value if value.shape == wanted or value.ndim < 3 else np.moveaxis(value, 1, -1)
        if given.shape != wanted or given.dtype != port["dtype"]:
            raise RuntimeError(f"{converted.name} takes other inputs")
        lite.set_tensor(port["index"], given)
    return lite.invoke


# Each with the module that it needs.
PEERS = {
    "onnxruntime": ("onnxruntime", with_onnxruntime),
    "openvino": ("openvino", with_openvino),
    "ncnn": ("ncnn", with_ncnn),
    "xnnpack": ("ai_edge_litert", with_xnnpack),
}


@dataclass
class Turn:
    """One of edge-run's."""

    ms: float
    machine: str
    clock_mhz: int | None
    celsius: float | None


def feed_for(model: Path) -> Feed:
    if stored := sorted(model.parent.glob("test_data_set_0/input_*.pb")):
        return {tensor.name: onnx.numpy_helper.to_array(tensor).copy() for tensor in map(onnx.load_tensor, stored)}
    graph, random = onnx.load(model, load_external_data=False).graph, np.random.default_rng(0)
    weights = {tensor.name for tensor in graph.initializer}
    types = {port.name: port.type.tensor_type for port in graph.input if port.name not in weights}
    return {
        name: random.random([dim.dim_value or 1 for dim in tensor.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
        for name, tensor in types.items()
    }


def median_ms(run: Run, seconds: float) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def edge_run(engine: Path, model: Path, feed: Feed, threads: int, seconds: float) -> Turn:
    command = [str(engine), "bench", str(model), "--json", f"--threads={threads}", f"--duration={seconds * 1e3:.0f}ms"]
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, value) in enumerate(feed.items()):
            np.save(f"{folder}/{index}.npy", value)
            command += ["--input", f"{name}={folder}/{index}.npy"]
        report = json.loads(subprocess.check_output(command))
    health = report["drift"][-1] if report["drift"] else {}
    return Turn(report["latency_ms"]["p50"], report["machine"], health.get("clock_mhz"), health.get("celsius"))


def race(model: Path, peers: list[str], args: argparse.Namespace) -> tuple[dict[str, float], Turn]:
    feed, runs = feed_for(model), {}
    for peer in peers:
        try:
            runs[peer] = PEERS[peer][1](model, feed, args.threads)
        except RuntimeError as cause:
            print(f"{peer} does not run {model}: {cause}", file=sys.stderr)
    best = dict.fromkeys([*runs, "edge-run"], float("inf"))
    for _ in range(max(args.rounds, 1)):
        for peer, run in runs.items():
            best[peer] = min(best[peer], median_ms(run, 0.4))
            # Its idle workers spin for a while, which would slow the next.
            time.sleep(0.2)
        turn = edge_run(args.engine, model, feed, args.threads, 0.4)
        best["edge-run"] = min(best["edge-run"], turn.ms)
    return best, turn


def draw(speed_ups: dict[str, float], file: Path) -> None:
    plot = importlib.import_module("matplotlib.pyplot")
    plot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "edge-run", "font.family": "sans-serif"})
    figure, axes = plot.subplots(figsize=(7, 1 + 0.25 * len(speed_ups)), layout="constrained")
    names = sorted(speed_ups, key=speed_ups.__getitem__)
    axes.bar_label(axes.barh(names, [speed_ups[name] for name in names]), fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("the fastest peer's time over edge-run's")
    axes.margins(x=0.08, y=0.01)
    figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--engine", type=Path, default=ENGINE)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    args = parser.parse_args()
    peers = [peer for peer, (module, _) in PEERS.items() if importlib.util.find_spec(module)]
    columns, speed_ups = [*peers, "edge-run"], {}
    print("| Model |", " | ".join(columns), "| Speed-up | MHz | °C |\n" + "|---" * (len(columns) + 4) + "|")
    for model in args.models:
        name = model.parent.name if model.stem == "model" else model.stem
        times, turn = race(model, peers, args)
        speed_ups[name] = min(times[peer] for peer in peers if peer in times) / times["edge-run"]
        cells = (f"{times[column]:.1f}" if column in times else "" for column in columns)
        health = ("unknown" if value is None else f"{value:.0f}" for value in (turn.clock_mhz, turn.celsius))
        print("|", " | ".join([name, *cells, f"{speed_ups[name]:.2f}", *health]), "|", flush=True)
    print(f"\n{turn.machine}; threads: {args.threads}")
    print(f"geometric mean {statistics.geometric_mean(speed_ups.values()):.2f}, lowest {min(speed_ups.values()):.2f}")
    if args.chart:
        draw(speed_ups, args.chart)


if __name__ == "__main__":
    main()
