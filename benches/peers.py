"""Times edge-run beside the other engines that are installed: same file, input and threads, in turns.

peers.py MODEL.onnx... [--threads N] [--chart FILE.svg]

Needs onnx and onnxruntime. It adds openvino, and ncnn with its converter pnnx, where those are installed; a chart needs
matplotlib. Inputs are the tensors in test_data_set_0 beside a model, or else random. Each figure is the lowest of the
rounds' medians, in ms.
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
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "m.onnx").symlink_to(model.resolve())
        command = [str(Path(sys.executable).with_name("pnnx")), "m.onnx", f"inputshape={shapes}", "fp16=0"]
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


PEERS = {"onnxruntime": with_onnxruntime, "openvino": with_openvino, "ncnn": with_ncnn}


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


def edge_run_ms(engine: Path, model: Path, feed: Feed, threads: int, seconds: float) -> float:
    command = [str(engine), "bench", str(model), "--json", f"--threads={threads}", f"--duration={seconds * 1e3:.0f}ms"]
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, value) in enumerate(feed.items()):
            np.save(f"{folder}/{index}.npy", value)
            command += ["--input", f"{name}={folder}/{index}.npy"]
        return json.loads(subprocess.check_output(command))["latency_ms"]["p50"]


def race(model: Path, peers: list[str], args: argparse.Namespace) -> dict[str, float]:
    feed, runs = feed_for(model), {}
    for peer in peers:
        try:
            runs[peer] = PEERS[peer](model, feed, args.threads)
        except RuntimeError as cause:
            print(f"{peer} does not run {model}: {cause}", file=sys.stderr)
    best = dict.fromkeys([*runs, "edge-run"], float("inf"))
    for _ in range(args.rounds):
        for peer, run in runs.items():
            best[peer] = min(best[peer], median_ms(run, 0.4))
            # Its idle workers spin for a while, which would slow the next.
            time.sleep(0.2)
        best["edge-run"] = min(best["edge-run"], edge_run_ms(args.engine, model, feed, args.threads, 0.4))
    return best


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
    peers = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    columns, speed_ups = [*peers, "edge-run"], {}
    print("| Model |", " | ".join(columns), "| Speed-up |\n" + "|---" * (len(columns) + 2) + "|")
    for model in args.models:
        name, times = model.parent.name if model.stem == "model" else model.stem, race(model, peers, args)
        speed_ups[name] = min(times[peer] for peer in peers if peer in times) / times["edge-run"]
        cells = (f"{times[column]:.1f}" if column in times else "" for column in columns)
        print(f"| {name} |", " | ".join(cells), f"| {speed_ups[name]:.2f} |", flush=True)
    print(f"\ngeometric mean {statistics.geometric_mean(speed_ups.values()):.2f}, lowest {min(speed_ups.values()):.2f}")
    if args.chart:
        draw(speed_ups, args.chart)


if __name__ == "__main__":
    main()
