"""Checks whole networks on this machine's GPU, and times them beside PyTorch with cuDNN and CUDA graphs.

It builds its own networks, with seeded weights, and needs no network. `--module FILE:CLASS:SHAPE[,SHAPE]` adds one.
"""

import argparse
import json
import multiprocessing
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision
from torch import nn

LIMITS = {"fp32": 1e-3, "fp16": 3e-2}


@dataclass
class Case:
    file: str | None
    network: str
    shapes: list[tuple[int, ...]]

    @property
    def name(self) -> str:
        return f"{self.network}_x{self.shapes[0][0]}"

    def build(self) -> tuple[nn.Module, list[torch.Tensor]]:
        torch.manual_seed(0)
        makers = runpy.run_path(self.file) if self.file else {**vars(torchvision.models), "volume": volume}
        return makers[self.network](), [torch.randn(shape) for shape in self.shapes]


def volume() -> nn.Module:
    """The 3D hourglass of a stereo network."""

    def layer(conv: nn.Module, channels: int) -> list[nn.Module]:
        return [conv, nn.BatchNorm3d(channels), nn.ReLU()]

    down = layer(nn.Conv3d(40, 32, 3, 1, 1), 32) + layer(nn.Conv3d(32, 64, 3, 2, 1), 64)
    return nn.Sequential(*down, *layer(nn.ConvTranspose3d(64, 32, 3, 2, 1, 1), 32), nn.Conv3d(32, 1, 3, 1, 1))


def cases(modules: list[str]) -> Iterator[Case]:
    for name in ("resnet50", "mobilenet_v2"):
        for batch in (1, 10):
            yield Case(None, name, [(batch, 3, 224, 224)])
    yield Case(None, "volume", [(1, 40, 24, 48, 24)])
    for module in modules:
        file, name, shapes = module.rsplit(":", 2)
        yield Case(file, name, [tuple(map(int, shape.split("x"))) for shape in shapes.split(",")])


def settle(network: nn.Module, inputs: list[torch.Tensor]) -> None:
    """Gives the batch norms the statistics of trained ones, so that activations keep an ordinary size."""
    for norm in network.modules():
        if isinstance(norm, nn.modules.batchnorm._BatchNorm):
            norm.momentum = None
            norm.weight.uniform_(0.3, 0.6)
            norm.bias.normal_(0.3, 0.15)
    network.train()(*(torch.cat([x, torch.randn_like(x)]) for x in inputs))
    network.eval()


def torch_ms(case: Case, precision: str) -> float:
    """The better of PyTorch's two layouts."""
    dtype, best = torch.float16 if precision == "fp16" else torch.float32, float("inf")
    network, inputs = case.build()
    network, inputs = network.eval().to("cuda", dtype), [x.to("cuda", dtype) for x in inputs]
    for is_channels_last in (False, True):
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if is_channels_last else {}
        for tensor in [*network.parameters(), *inputs]:
            tensor.data = tensor.data.contiguous(memory_format=layouts.get(tensor.dim(), torch.contiguous_format))
        graph, times = torch.cuda.CUDAGraph(), []
        for _ in range(2):
            network(*inputs)
        with torch.cuda.graph(graph):
            network(*inputs)
        for _ in range(50):
            start = time.perf_counter()
            graph.replay()
            torch.cuda.synchronize()
            times.append(1e3 * (time.perf_counter() - start))
        best = min(best, statistics.median(times))
    return best


@dataclass
class Race:
    engine: str
    work: Path

    def edge_run(self, *words: object) -> str:
        return subprocess.run([self.engine, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True).stdout

    def export(self, case: Case) -> None:
        torch.set_num_threads(2)
        (network, inputs), folder = case.build(), self.work / case.name
        folder.mkdir(parents=True, exist_ok=True)
        settle(network, inputs)
        torch.onnx.export(network, tuple(inputs), folder / "model.onnx", opset_version=17, dynamo=False)
        for index, tensor in enumerate(inputs):
            np.save(folder / f"input_{index}.npy", tensor.numpy())
        results = network(*inputs)
        np.save(folder / "expected.npy", (results[0] if isinstance(results, tuple) else results).numpy())

    def on_inputs(self, command: str, case: Case, precision: str, *words: object) -> str:
        folder = self.work / case.name
        inputs = [word for file in sorted(folder.glob("input_*.npy")) for word in ("--input", file)]
        return self.edge_run(command, folder / f"{precision}.edge", "--device", "cuda", *inputs, *words)

    def compile_and_check(self, case: Case, precision: str, *flags: str) -> float:
        """The error against PyTorch's FP32 result on the CPU."""
        folder = self.work / case.name
        files = [folder / "model.onnx", "-o", folder / f"{precision}.edge"]
        self.edge_run("compile", *files, "--device", "cuda", "--precision", precision, *flags)
        self.on_inputs("run", case, precision, "--output-dir", folder / precision)
        found, expected = np.load(folder / precision / "output_0.npy"), np.load(folder / "expected.npy")
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="target/release/edge-run")
    parser.add_argument("--module", action="append", default=[])
    parser.add_argument("--only", default="", help="a pattern of the names to run")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models")
    parser.add_argument("--tune", action="store_true", help="compile with --tune")
    parser.add_argument("--no-timing", action="store_true", help="as on the stand-in driver")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    # TF32 would be another precision.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    chosen = [case for case in cases(args.module) if re.search(args.only, case.name)]
    entries, passed = [(case, precision) for case in chosen for precision in LIMITS], bool(chosen)
    with tempfile.TemporaryDirectory() as folder:
        race = Race(args.engine, args.keep or Path(folder))
        with multiprocessing.get_context("fork").Pool() as pool:
            pool.map(race.export, chosen, 1)
            errors = pool.starmap(race.compile_and_check, entries, 1)
        # From here on, one thing at a time has the GPU.
        for (case, precision), untuned_error in zip(entries, errors, strict=True):
            error = np.max([untuned_error, race.compile_and_check(case, precision, "--tune") if args.tune else 0])
            passed &= bool(error <= LIMITS[precision])
            row = f"{case.name:20} {precision}  error {error:.1e}"
            if not args.no_timing:
                ours = json.loads(race.on_inputs("bench", case, precision, "--json", "--runs", 50))["latency_ms"]["p50"]
                theirs = torch_ms(case, precision)
                row += f"  edge-run {ours:8.3f} ms  PyTorch {theirs:8.3f} ms  speed-up {theirs / ours:.2f}"
            print(row, flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
