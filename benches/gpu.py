"""Checks the CUDA kernels on this machine's GPU, and times them beside PyTorch with cuDNN and CUDA graphs.

It builds its own networks, with seeded weights, and needs no network. `--module FILE:CLASS:SHAPE[,SHAPE]` adds one.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

Case = tuple[str, Callable[[], nn.Module], list[tuple[int, ...]]]
LIMITS = {"fp32": 1e-3, "fp16": 3e-2}


def volume_network() -> nn.Module:
    """The 3D hourglass of a stereo network."""

    def layer(conv: nn.Module, channels: int) -> list[nn.Module]:
        return [conv, nn.BatchNorm3d(channels), nn.ReLU()]

    down = layer(nn.Conv3d(40, 32, 3, 1, 1), 32) + layer(nn.Conv3d(32, 64, 3, 2, 1), 64)
    return nn.Sequential(*down, *layer(nn.ConvTranspose3d(64, 32, 3, 2, 1, 1), 32), nn.Conv3d(32, 1, 3, 1, 1))


def cases(modules: list[str]) -> Iterator[Case]:
    for name in ("resnet50", "mobilenet_v2"):
        for batch in (1, 10):
            yield f"{name} x{batch}", getattr(torchvision.models, name), [(batch, 3, 224, 224)]
    yield "volume", volume_network, [(1, 40, 24, 48, 24)]
    for module in modules:
        file, name, shapes = module.rsplit(":", 2)
        yield name, runpy.run_path(file)[name], [tuple(map(int, shape.split("x"))) for shape in shapes.split(",")]


def settled(make: Callable[[], nn.Module], inputs: list[torch.Tensor]) -> nn.Module:
    """With batch norms that have seen the inputs, so that activations keep an ordinary size."""
    network = make()
    for norm in network.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            norm.momentum = 1.0
    network.train()(*(torch.cat([x, torch.randn_like(x)]) for x in inputs))
    return network.eval()


def torch_ms(network: nn.Module, inputs: list[torch.Tensor], precision: str) -> float:
    dtype = torch.float16 if precision == "fp16" else torch.float32
    network, inputs = network.to("cuda", dtype), [x.to("cuda", dtype) for x in inputs]
    for _ in range(3):
        network(*inputs)
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        network(*inputs)
    for _ in range(50):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def race(engine: str, case: Case, folder: Path, with_torch: bool) -> bool:
    def edge_run(*words: object) -> str:
        return subprocess.run([engine, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout

    name, make, shapes = case
    inputs = [torch.randn(shape) for shape in shapes]
    network, onnx, edge, given, passed = settled(make, inputs), folder / "model.onnx", folder / "model.edge", [], True
    torch.onnx.export(network, tuple(inputs), onnx, opset_version=17, dynamo=False)
    for index, tensor in enumerate(inputs):
        np.save(folder / f"{index}.npy", tensor.numpy())
        given += ["--input", folder / f"{index}.npy"]
    results = network(*inputs)
    expected = (results[0] if isinstance(results, tuple) else results).numpy()
    for precision, limit in LIMITS.items():
        edge_run("compile", onnx, "-o", edge, "--device", "cuda", "--precision", precision, *["--tune"] * with_torch)
        edge_run("run", edge, "--output-dir", folder, *given)
        error = np.linalg.norm(np.load(folder / "output_0.npy") - expected) / np.linalg.norm(expected - expected.mean())
        passed &= bool(error <= limit)
        row = f"{name:18} {precision}  error {error:.1e}"
        if with_torch:
            ours = json.loads(edge_run("bench", edge, "--json", *given))["latency_ms"]["p50"]
            theirs = torch_ms(network, inputs, precision)
            row += f"  edge-run {ours:8.3f} ms  PyTorch {theirs:8.3f} ms  speed-up {theirs / ours:.2f}"
        print(row, flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="target/release/edge-run")
    parser.add_argument("--module", action="append", default=[])
    parser.add_argument("--only", default="", help="a part of the names to run")
    parser.add_argument("--no-timing", action="store_true", help="as on the stand-in driver")
    args = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    # TF32 would be another precision.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    with tempfile.TemporaryDirectory() as folder:
        chosen = (case for case in cases(args.module) if args.only in case[0])
        passed = [race(args.engine, case, Path(folder), not args.no_timing) for case in chosen]
    return int(not (passed and all(passed)))


if __name__ == "__main__":
    sys.exit(main())
