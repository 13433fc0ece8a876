"""Races llama.cpp at writing tokens, in turns, on the same threads.

    edge-run quantize model.onnx --weights int4 -o small.onnx
    edge-run compile small.onnx -o small.edge --state 'present.*=past_key_values.*' \\
        --dim new=1..64 --dim past=0..1024 --dim total=1..1024
    llama-quantize model.gguf small.gguf Q4_0
    python3 benches/tokens.py small.edge tokenizer.json small.gguf

It needs `llama-bench` on the PATH, and `taskset`. edge-run's time includes choosing and printing each token.
"""

import argparse
import json
import os
import re
import subprocess
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples/generate/Cargo.toml"
PROMPT = "Once upon a time"


def on_cores(threads: int, *command: object) -> subprocess.CompletedProcess[str]:
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:threads]))
    return subprocess.run(["taskset", "-c", cores, *map(str, command)], check=True, capture_output=True, text=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("edge")
    parser.add_argument("tokenizer")
    parser.add_argument("gguf")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--tokens", type=int, default=128)
    args = parser.parse_args()
    generate = ["cargo", "run", "--release", "--quiet", "--manifest-path", EXAMPLE, "--", args.edge, args.tokenizer]
    for threads in args.threads:
        ours = theirs = 0.0
        for _ in range(3):
            report = on_cores(threads, *generate, PROMPT, args.tokens).stderr
            count, rate = re.findall(r"(\d+) tokens, ([\d.]+) a second", report)[-1]
            ours = max(ours, float(rate))
            bench = ["llama-bench", "-m", args.gguf, "-p", 0, "-n", count, "-t", threads, "-r", 1, "-o", "json"]
            theirs = max(theirs, json.loads(on_cores(threads, *bench).stdout)[0]["avg_ts"])
        print(f"{threads} threads: llama.cpp {theirs:.1f} tokens/s, edge-run {ours:.1f}, speed-up {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
