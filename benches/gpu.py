"""Checks whole networks on this machine's GPU, and times them beside PyTorch with cuDNN, and TensorRT if it is there.

It builds its own networks, with seeded weights, and needs no network. `--module FILE:CLASS:SHAPE[,SHAPE]` adds one.
ResNet-50 also runs in INT8, which is checked against edge-run's CPU and timed beside PyTorch's FP16.
"""

import argparse
import json
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from gpu_peers import tensorrt_ms, torch_ms
from torch import nn

LIMITS = {"fp32": 1e-3, "fp16": 3e-2, "int8": 3e-2}
# The speed-up to reach, by whether the batch is one.
GOALS = {True: 1.5, False: 1.0}


@dataclass
class Case:
    file: str | None
    network: str
    shapes: list[tuple[int, ...]]

    @property
    def name(self) -> str:
        return f"{self.network}_x{self.shapes[0][0]}"

    @property
    def precisions(self) -> list[str]:
        return [precision for precision in LIMITS if precision != "int8" or self.network == "resnet50"]

    def build(self) -> tuple[nn.Module, list[torch.Tensor]]:
        torch.manual_seed(0)
        makers = (
            runpy.run_path(self.file)
            if self.file
            else {**vars(torchvision.models), "volume": volume, "vit_tiny": vit_tiny}
        )
        return makers[self.network](), [torch.randn(shape) for shape in self.shapes]


def vit_tiny() -> nn.Module:
    return timm.create_model("vit_tiny_patch16_224")


def volume() -> nn.Module:
    """The 3D hourglass of a stereo network."""

    def layer(conv: nn.Module, channels: int) -> list[nn.Module]:
        return [conv, nn.BatchNorm3d(channels), nn.ReLU()]

    down = layer(nn.Conv3d(40, 32, 3, 1, 1), 32) + layer(nn.Conv3d(32, 64, 3, 2, 1), 64)
    return nn.Sequential(*down, *layer(nn.ConvTranspose3d(64, 32, 3, 2, 1, 1), 32), nn.Conv3d(32, 1, 3, 1, 1))


def cases(modules: list[str]) -> Iterator[Case]:
    for name in ("resnet50", "mobilenet_v2", "vit_tiny"):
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


@dataclass
class Race:
    engine: str
    work: Path
    # A folder whose libcuda.so stands before the real one.
    driver: str | None

    def edge_run(self, *words: object) -> str:
        libraries = os.pathsep.join(filter(None, [self.driver, os.environ.get("LD_LIBRARY_PATH")]))
        command, environment = [self.engine, *map(str, words)], {**os.environ, "LD_LIBRARY_PATH": libraries}
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout

    def export(self, case: Case) -> None:
        if (self.work / case.name / "expected.npy").exists():
            return
        torch.set_num_threads(2)
        (network, inputs), folder = case.build(), self.work / case.name
        folder.mkdir(parents=True, exist_ok=True)
        settle(network, inputs)
        torch.onnx.export(network, tuple(inputs), folder / "model.onnx", opset_version=17, dynamo=False)
        for index, tensor in enumerate(inputs):
            np.save(folder / f"input_{index}.npy", tensor.numpy())
        if "int8" in case.precisions:
            self.quantize(folder, inputs[0])
        results = network(*inputs)
        np.save(folder / "expected.npy", (results[0] if isinstance(results, tuple) else results).numpy())

    def quantize(self, folder: Path, example: torch.Tensor) -> None:
        samples, model = folder / "calibration", folder / "int8.onnx"
        samples.mkdir(exist_ok=True)
        for index in range(4):
            np.save(samples / f"{index}.npy", torch.randn_like(example).numpy())
        self.edge_run("quantize", folder / "model.onnx", "--calibration", samples, "-o", model, "--max-error", "inf")
        self.edge_run("run", model, "--input", folder / "input_0.npy", "--output-dir", folder / "int8_on_cpu")

    def on_inputs(self, command: str, case: Case, precision: str, *words: object) -> str:
        folder = self.work / case.name
        inputs = [word for file in sorted(folder.glob("input_*.npy")) for word in ("--input", file)]
        return self.edge_run(command, folder / f"{precision}.edge", "--device", "cuda", *inputs, *words)

    def compile_and_check(self, case: Case, precision: str, *flags: str) -> float:
        """The error against the result on the CPU."""
        folder, is_integer = self.work / case.name, precision == "int8"
        files = [folder / ("int8.onnx" if is_integer else "model.onnx"), "-o", folder / f"{precision}.edge"]
        self.edge_run("compile", *files, "--device", "cuda", "--precision", "fp16" if is_integer else precision, *flags)
        self.on_inputs("run", case, precision, "--output-dir", folder / precision)
        found = np.load(folder / precision / "output_0.npy")
        expected = np.load(folder / ("int8_on_cpu/output_0.npy" if is_integer else "expected.npy"))
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected - expected.mean()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", default="target/release/edge-run")
    parser.add_argument("--module", action="append", default=[])
    parser.add_argument("--only", default="", help="a pattern of the names to run")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the models")
    parser.add_argument("--driver", help="a folder with a libcuda.so that limits the GPU; the peers are then left out")
    parser.add_argument("--tune", action="store_true", help="compile with --tune")
    parser.add_argument("--no-timing", action="store_true", help="as on the stand-in driver")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    # TF32 would be another precision.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    chosen = [case for case in cases(args.module) if re.search(args.only, case.name)]
    entries, passed = [(case, precision) for case in chosen for precision in case.precisions], bool(chosen)
    with tempfile.TemporaryDirectory() as folder:
        race = Race(args.engine, args.keep or Path(folder), args.driver)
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
                row += f"  edge-run {ours:8.3f} ms"
            if not args.no_timing and not args.driver:
                theirs, goal = torch_ms(*case.build(), precision), GOALS[case.shapes[0][0] == 1]
                row += f"  PyTorch {theirs:8.3f} ms  speed-up {theirs / ours:.2f}"
                row += f", {'meets' if theirs / ours >= goal else 'MISSES'} {goal}"
                rival = tensorrt_ms(race.work / case.name / "model.onnx", precision)
                row += f"  TensorRT {rival:8.3f} ms  speed-up {rival / ours:.2f}" if rival else "  TensorRT -"
            print(row, flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
