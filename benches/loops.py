"""Has llvm-mca time the inner loops of the matrix products in an AArch64 binary, beside their multiply-adds alone.

It judges each kernel's whole register tile. The smaller tiles, for edges and for single rows, load more for each product;
--all lists them too. These are a scheduling model's cycles, and no board's.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator

CORES = ["neoverse-n1", "cortex-a57"]
# The instructions that multiply and accumulate, and the cores that have them.
KERNELS = {
    "fp32": (r"fmla\s.*\.4s.*\]", CORES),
    "fp16": (r"fmla\s.*\.8h.*\]", CORES[:1]),
    "int8-sdot": (r"sdot\s", CORES[:1]),
    "int8-smull": (r"(smull2?|smlal2?)\s+v\d+\.8h|sadalp\s", CORES),
    "int8-smull, -128": (r"(smull2?|smlal2?)\s+v\d+\.8h|sadalp\s", CORES),
    "int8-winograd": (r"smlal2?\s+v\d+\.4s.*\]", CORES),
}


def loops(listing: str) -> Iterator[list[str]]:
    """Runs of instructions whose only branch is the last, back to the first."""
    block: list[tuple[int, str]] = []
    for address, text in re.findall(r"^ *([0-9a-f]+):\s+(.*?)\s*(?:[<;].*|//.*)?$", listing, re.MULTILINE):
        if not re.match(r"(b|b\.\w+|bl|br|blr|cbn?z|tbn?z|ret)\b", text):
            block.append((int(address, 16), text))
            continue
        if (target := re.search(r"0x([0-9a-f]+)$", text)) and any(at == int(target[1], 16) for at, _ in block):
            yield [line for at, line in block if at >= int(target[1], 16)] + [text.replace(target[0], "top")]
        block = []


def cycles(tool: str, core: str, loop: list[str]) -> float:
    command = [tool, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200", "--all-views=false", "--summary-view"]
    report = subprocess.check_output(command, input="\n".join(["top:", *loop]), text=True)
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 200


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--llvm", default="-19", help="what ends the names of LLVM's tools")
    parser.add_argument("--limit", type=float, default=1.1)
    parser.add_argument("--all", action="store_true")
    args = parser.parse_args()
    listing = subprocess.check_output([f"llvm-objdump{args.llvm}", "-d", "--no-show-raw-insn", args.binary], text=True)
    found, worst = list(loops(listing)), 0.0
    print(f"{'kernel':17}{'core':13}instructions  multiply-adds  cycles   alone  ratio")
    for name, (pattern, cores) in KERNELS.items():
        pairs = [(loop, [line for line in loop if re.match(pattern, line)]) for loop in found]
        if name.startswith("int8-smull"):
            pairs = [pair for pair in pairs if any("smlal" in line for line in pair[1]) == (name == "int8-smull")]
        most = max(len(products) for _, products in pairs)
        if not most:
            sys.exit(f"error: {args.binary} has no loop of {name}")
        for loop, products in pairs:
            for core in cores if len(products) >= (4 if args.all else most) else []:
                real, alone = (cycles(f"llvm-mca{args.llvm}", core, lines) for lines in (loop, products))
                worst = max(worst, real / alone if len(products) == most else 0)
                print(f"{name:17}{core:13}{len(loop):12}{len(products):15}{real:8.1f}{alone:8.1f}{real / alone:7.2f}")
    return int(worst > args.limit)


if __name__ == "__main__":
    sys.exit(main())
