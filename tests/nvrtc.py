"""Compiles models' CUDA kernels with the real NVRTC for each Jetson GPU, and fails if one spills registers.

Needs no GPU. `--nvrtc` is a folder with libnvrtc.so; `ptxas` comes from the PyPI package nvidia-cuda-nvcc-cu12, or for
NVRTC 13 and Thor from nvidia-cuda-nvcc.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MULTIPROCESSORS = {53: 1, 62: 2, 72: 6, 87: 8, 110: 20}
PROFILE = """description = "A GPU with the newest driver"
features = []
gpu = {{ architecture = {}, multiprocessors = {}, jetpacks = [{{ version = "any", cuda = [13, 99] }}] }}
"""


def check(args, model, architecture):
    with tempfile.TemporaryDirectory() as folder:
        board, edge, ptx = (Path(folder, name) for name in ("board.toml", "model.edge", "model.ptx"))
        board.write_text(PROFILE.format(architecture, MULTIPROCESSORS[architecture]))
        command = [args.engine, "compile", model, "-o", edge, "--board", board, "--device", "cuda", *args.flags]
        done = subprocess.run(
            command, env={**os.environ, "LD_LIBRARY_PATH": args.nvrtc}, capture_output=True, text=True, check=False
        )
        if done.returncode:
            return False, done.stderr
        ptx.write_bytes(re.search(rb"\.version \d[\t\n -~]*\n}\n", edge.read_bytes())[0])
        command = [args.ptxas, "-v", f"-arch=sm_{architecture}", ptx, "-o", os.devnull]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return False, done.stderr
    usage = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers", done.stderr)
    spilled = [name for name, spills, _ in usage if int(spills)]
    registers = max(int(count) for *_, count in usage)
    return not spilled, f"{len(usage)} kernels, up to {registers} registers, spills in {spilled or 'none'}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--nvrtc", required=True)
    parser.add_argument("--engine", default="target/release/edge-run")
    parser.add_argument("--ptxas", default=next(Path(sys.prefix).glob("lib/*/*/nvidia/cuda_nvcc/bin/ptxas"), "ptxas"))
    parser.add_argument("--architectures", type=int, nargs="+", default=[53, 62, 72, 87], choices=MULTIPROCESSORS)
    parser.add_argument("--flags", type=str.split, default=[], help="for edge-run compile, in one word")
    args = parser.parse_args()
    jobs, passed = [(model, architecture) for model in args.models for architecture in args.architectures], True
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (model, architecture), (is_good, text) in zip(
            jobs, pool.map(lambda job: check(args, *job), jobs), strict=True
        ):
            print(f"{model} sm_{architecture}: {text}", flush=True)
            passed &= is_good
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
