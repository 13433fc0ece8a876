#!/usr/bin/env python3
"""Reads the machine code of an .edge file's CUDA kernels, and holds its matrix products to what CUTLASS achieves.

Needs no GPU, only CUDA 12's `cuobjdump`, `nvdisasm` and `ptxas` on PATH: 13 has dropped sm_53 to sm_72. A bare .cubin
gives its kernels' main loops alone. The unit of work is one full-rate instruction of a warp: an m16n8k16 of halves, an
m16n8k32 of bytes, or an FFMA, HFMA2 or DP4A.

It cannot see latency, bank conflicts, uncoalesced addresses, cache hits, dynamic shared memory, a tile's padding, or
which branches are taken. Trips of loops are inferred from each step's work and output. Times are not predictions:
they have no stalls or launches, every operand crosses DRAM once, and depthwise and other steps cost their bytes alone.
Tiles too large for their layer, or work moved into other steps, would meet the bars and be slower.
"""

import argparse
import math
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

# An instruction's kind, and a warp's multiply-adds. A loop is of the first kind in UNIT that it has.
PRODUCTS = {
    r"HMMA\.16816": ("tensor16", 2048),
    r"HMMA\.1688\.F(16|32)$": ("tensor16", 1024),
    r"HMMA\.884\.F16": ("tensor16", 512),
    r"HMMA\.884": ("tensor16", 256),
    r"IMMA\.16832": ("tensor8", 4096),
    r"IMMA\.16816": ("tensor8", 2048),
    r"IMMA\.8816": ("tensor8", 1024),
    r"IDP": ("dp4a", 128),
    r"HFMA2(?!\.MMA)": ("half2", 64),
    r"FFMA": ("fp32", 32),
}
UNIT = {"tensor16": 2048, "tensor8": 4096, "dp4a": 128, "half2": 64, "fp32": 32}
# Multiprocessors, MHz, GB/s, cycles of a scheduler for a unit on tensor cores, shared KiB and threads of each.
GPUS = {
    53: (1, 921, 25.6, 0, 64, 2048),
    62: (2, 1300, 59.7, 0, 64, 2048),
    72: (6, 1100, 59.7, 16, 96, 2048),
    87: (8, 1020, 102.4, 8, 164, 1536),
}
# The most that each figure may be, weighted by work, in each of these places. Xavier takes eight steps for a unit.
PLACES = ["off tensor cores", "on Orin's tensor cores", "on Xavier's tensor cores"]
BARS = {
    "loop": (1.45, 5, 13),  # Instructions of the main loop, for a unit.
    "whole": (1.6, 7, 16),  # Those of the whole kernel.
    "shared": (36, 320, 480),  # Bytes that lanes move to and from shared memory in the main loop, for a unit.
    "barriers": (0.005, 0.05, 0.05),  # In the main loop, for a unit.
    "stores": (4, 2, 2),  # Instructions that a lane takes to store 16 bytes of results.
    "waves": (1.25, 1.25, 1.25),  # The busiest multiprocessor's blocks, over the mean.
}
ELEMENT_BYTES = [4, 2, 1, 1, 4, 8, 1, 8, 2, 2]
FORMAT = 2
# Tags of a step's message.
INPUTS, OUTPUTS, STAGES, WORKSPACE, LAUNCHES, MATMUL, ATTENTION, PHASES = 1, 10, 11, 12, 13, 17, 42, 46
HEADING = "kind      units   loop shared  bar stores regs stack   smem  loads         "

Message = dict[int, list]
Code = list[tuple[str, str]]


def varint(data: bytes, at: int) -> tuple[int, int]:
    end = next(index for index in range(at, len(data)) if data[index] < 128) + 1
    return sum((byte & 127) << 7 * place for place, byte in enumerate(data[at:end])), end


def message(data: bytes) -> Message:
    """A Protocol Buffers message's values by tag. The tags are in engine/plan/src."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = varint(data, at)
        number, at = ({1: 8, 5: 4}[key & 7], at) if key & 7 in (1, 5) else varint(data, at)
        fields[key >> 3].append(data[at : at + number] if key & 7 else number)
        at += number if key & 7 else 0
    return fields


def numbers(fields: Message, tag: int) -> list[int]:
    return [varint(part, 0)[0] for part in re.findall(rb"[\x80-\xff]*[\0-\x7f]", b"".join(fields[tag]))]


def stored_bytes(operand: Message) -> int:
    sizes = [size if stride else 1 for size, stride in zip(numbers(operand, 4), numbers(operand, 5), strict=True)]
    return math.prod(sizes) * ELEMENT_BYTES[sum(operand[2])] if operand[1] else 0


def moved_bytes(step: Message) -> int:
    """A workspace is written and then read."""
    weights = [operand for stage in step[STAGES] for operand in message(stage)[2]]
    return sum(stored_bytes(message(own)) for own in step[INPUTS] + weights + step[OUTPUTS] + 2 * step[WORKSPACE])


def multiply_adds(step: Message) -> int:
    """Of a chain, those of its product."""
    if step[PHASES]:
        return step[PHASES][0]
    if not (step[STAGES] or step[MATMUL] or step[ATTENTION]):
        return 0
    first, output = (numbers(message(step[tag][0]), 4) for tag in (INPUTS, OUTPUTS))
    if step[ATTENTION]:
        length, depth = numbers(message(step[INPUTS][1]), 4)[-2:]
        return math.prod(output[:-1]) * length * (depth + output[-1])
    stage = message(b"".join(step[STAGES][:1]))
    conv = message(b"".join(stage[1]))
    taps = math.prod(numbers(message(b"".join(conv[1])), 1))
    results = numbers(message(stage[6][0]), 2) if stage[6] else output
    return math.prod(results) * taps * first[-1] // max(sum(conv[2]), 1)


def width(opcode: str) -> int:
    """The bytes that one lane moves."""
    if opcode.startswith("LDSM"):
        return {".2": 8, ".4": 16}.get(opcode[-2:], 4)
    bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
    return int(bits[1]) // 8 if bits else 4


def widths(code: Code, pattern: str) -> list[int]:
    return [width(opcode) for opcode, _ in code if re.match(rf"({pattern})\b", opcode)]


@cache
def product_of(opcode: str) -> tuple[str, int] | None:
    return next((product for pattern, product in PRODUCTS.items() if re.match(pattern, opcode)), None)


def products(code: Code) -> tuple[str, float]:
    """The kind, and the units of work."""
    found = [product for opcode, _ in code if (product := product_of(opcode))]
    kind = next((kind for kind in UNIT if any(own == kind for own, _ in found)), "")
    return kind, sum(size / UNIT[own] for own, size in found if own == kind)


def trips(body: Code) -> int:
    """Of a loop that counts up from zero to a constant. Any other counts once, which overstates what is around it."""
    text = "\n".join(f"{opcode} {rest}" for opcode, rest in body).replace(".reuse", "")
    for register, step in re.findall(r"IADD\w* (U?R\d+), \1, (0x\w+)", text):
        if end := re.search(rf"ISETP\.(?:NE|GE|LT)\S* \w+, U?PT, {register}, (0x\w+)", text):
            return max(int(end[1], 16) // int(step, 16), 1)
    return 1


@dataclass
class Kernel:
    loop: Code  # One trip of the main loop, with inner loops written out.
    tail: Code  # One trip of the loop that stores results, if there is one.
    rest: Code
    usage: dict[str, int]

    @staticmethod
    def parse(listing: str, usage: dict[str, int]) -> "Kernel":
        lines = re.findall(r"/\*([0-9a-f]{4,})\*/[\s{]+(@\S+ )?([A-Z][\w.]*) *([^;/}]*)", listing)
        lines = [line for line in lines if line[1] != "@!PT " and line[2] != "NOP"]
        code = [(opcode, rest.strip()) for *_, opcode, rest in lines]
        addresses, ends = [int(line[0], 16) for line in lines], {}
        for at, (opcode, rest) in enumerate(code):
            target = re.search(r"0x(\w+)$", rest) if opcode.startswith("BRA") else None
            if target and int(target[1], 16) < addresses[at]:
                ends[sum(address < int(target[1], 16) for address in addresses)] = at + 1
        loops = [slice(start, end) for start, end in ends.items()]
        working = [loop for loop in loops if products(code[loop])[1] and not widths(code[loop], "STG")]
        *_, main = max([(0.0, 0, slice(0, 0)), *((products(code[loop])[1], len(code[loop]), loop) for loop in working)])
        body = code[main]
        for loop in working:
            if main.start <= loop.start and loop.stop < main.stop:
                body += code[loop] * (trips(code[loop]) - 1)
        after = [loop for loop in loops if loop.start >= main.stop and widths(code[loop], "STG")]
        _, tail = max([(0, slice(len(code), len(code))), *((sum(widths(code[loop], "STG")), loop) for loop in after)])
        return Kernel(body, code[tail], code[: main.start] + code[main.stop : tail.start] + code[tail.stop :], usage)

    def figures(self) -> dict[str, float]:
        """A kernel with no loop is read whole, which can only overstate."""
        body, stores = self.loop or self.rest, widths(self.tail or self.rest, "STG")
        units = products(body)[1]
        return {
            **({"loop": len(body) / units} if self.loop else {}),
            "shared": 32 * sum(widths(body, "LDS|LDSM|STS|LDGSTS")) / units,
            "barriers": len(widths(body, "BAR")) / units,
            "stores": 16 * len(stores) / max(sum(stores), 1),
        }

    def instructions(self, warps: int, units: float, output_bytes: int, phases: int) -> float:
        """What all warps issue. Code outside the loops counts once, taken or not, but a warp has only one phase's."""
        warps //= phases
        main = max(units - warps * products(self.rest)[1], 0) * len(self.loop) / (products(self.loop)[1] or 1)
        tail = output_bytes / 32 * len(self.tail) / (sum(widths(self.tail, "STG")) or 1)
        return main + tail + warps * len(self.rest)

    def resident(self, threads: int, architecture: int) -> int:
        """The blocks that fit on a multiprocessor."""
        *_, shared_kib, most_threads = GPUS[architecture]
        warps = 4 * (16384 // (32 * 8 * math.ceil(self.usage["REG"] / 8)))
        shared = self.usage["SHARED"] + (1024 if architecture >= 80 else 0)
        return min(warps * 32 // threads, most_threads // threads, shared_kib * 1024 // max(shared, 1))

    def __str__(self) -> str:
        body, own = self.loop or self.rest, self.figures()
        loads = Counter([*map(str, widths(body, "LDG")), *(f"{size} async" for size in widths(body, "LDGSTS"))])
        return (
            f"{products(body)[0]:9}{products(body)[1]:6.0f}{own.get('loop', math.nan):7.2f}{own['shared']:7.0f}"
            f"{len(widths(body, 'BAR')):5}{own['stores']:7.1f}{self.usage['REG']:5}{self.usage['STACK']:6}"
            f"{self.usage['SHARED']:7}  {' '.join(f'{count}x{size}' for size, count in loads.items()):14}"
        )


def kernels(cubin: bytes, ptx: bytes = b"", architecture: int = 0) -> Iterator[tuple[str, Kernel]]:
    """PTX stands in for a missing cubin, though the board's older driver will assemble it a little differently."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        if not cubin:
            subprocess.run(["ptxas", f"-arch=sm_{architecture}", "-", "-o", file.name], input=ptx, check=True)
        text = subprocess.check_output(["cuobjdump", "-res-usage", "-sass", file.name], text=True)
    usage = dict(re.findall(r"Function (\w+):\n(.*)", text))
    for name, listing in (part.split("\n", 1) for part in text.split("Function : ")[1:]):
        yield name, Kernel.parse(listing, {key: int(value) for key, value in re.findall(r"(\w+):(\d+)", usage[name])})


def judge(samples: list[tuple[int, dict[str, float]]], place: int, all_work: int) -> bool:
    """Each sample is a step's work and its figures. Under a twentieth of the model's work is shown and not judged."""
    share, passed = sum(work for work, _ in samples) / all_work, True
    print(f"{PLACES[place]}: {share:.1%} of the work")
    for key, bars in BARS.items():
        if pairs := [(own[key], work) for work, own in samples if key in own]:
            value, bar = fmean(*zip(*pairs, strict=True)), bars[place]
            passed &= value <= bar
            print(f"  {key:9}{value:9.3f}  {'meets' if value <= bar else 'MISSES'} {bar:g}")
    return passed or share < 0.05


def report(program: Message, args: argparse.Namespace) -> bool:
    gpu = message(b"".join(program[6]))
    if (architecture := sum(gpu[1])) not in GPUS:
        sys.exit(f"error: the file has no kernels for any of the architectures {list(GPUS)}")
    code, board = dict(kernels(b"".join(gpu[3]), b"".join(gpu[4]), architecture)), GPUS[architecture]
    count, mhz, bandwidth = args.gpu or board[:3]
    samples, rows = defaultdict(list), defaultdict(list)
    total: Counter[str] = Counter()
    busy: dict[str, float] = defaultdict(float)
    for step in (step for step in map(message, message(program[3][0])[6]) if step[LAUNCHES]):
        # A second launch adds up the parts of a split depth. It costs the workspace's bytes.
        launches, work = list(map(message, step[LAUNCHES])), multiply_adds(step)
        launch, results = launches[0], message((step[WORKSPACE] or step[OUTPUTS])[0])
        name, threads, blocks = f"step_{sum(launch[1])}", launch[3][0], launch[4][0]
        kernel, moved, waves = code[name], moved_bytes(step), math.ceil(blocks / count) * count / blocks
        kind, times = products(kernel.loop or kernel.rest)[0], {"memory": moved / bandwidth / 1e3}
        total.update(work=work, bytes=moved, launches=sum(math.ceil(own[4][0] / own[5][0]) for own in launches))
        if work and launch[2][0] != b"cuda-depthwise":
            total.update(unread=0 if kind else work, spills=kernel.usage["STACK"] > 0)
        if work and launch[2][0] != b"cuda-depthwise" and kind:
            units, on_cores = work / UNIT[kind], kind.startswith("tensor")
            whole = (
                kernel.instructions(blocks * threads // 32, units, stored_bytes(results), len(step[OUTPUTS])) / units
            )
            figures = {**kernel.figures(), "whole": whole, "waves": waves}
            samples[on_cores * (2 if architecture == 72 else 1)].append((work, figures))
            # Four schedulers, and 128 shared bytes a cycle. Off tensor cores, lanes share what they read.
            cycles = {"math": (board[3] if on_cores else 1) / 4, "issue": whole / 4}
            cycles["shared"] = figures["shared"] / 128 * on_cores
            times |= {key: units * each * waves / count / mhz for key, each in cycles.items()}
            fit = kernel.resident(threads, architecture)
            rows[f"{name:9}{kernel}{whole:6.1f}{blocks:7}{fit:4}{waves:6.2f}"].append(max(times.values()))
        for key, time in {**times, "each step's greatest": max(times.values())}.items():
            busy[key] += time
    print(f"kernel   {HEADING} whole blocks fit waves uses      us")
    for row, each in sorted(rows.items(), key=lambda item: -sum(item[1])):
        print(f"{row}{len(each):5}{sum(each):8.0f}")
    print(
        f"\n{total['launches']} launches, {total['bytes'] / 1e6:.0f} MB of operands, {total['spills']} products spill"
    )
    print(f"{total['work'] / 1e6:.0f} million multiply-adds, of which {total['unread'] / 1e6:.0f} could not be read")
    print(f"ms on {count:g} multiprocessors at {mhz:g} MHz and {bandwidth:g} GB/s, if nothing ever waited:")
    print(" ", ", ".join(f"{key} {time / 1e3:.2f}" for key, time in sorted(busy.items(), reverse=True)))
    verdicts = [judge(own, place, total["work"]) for place, own in samples.items()]
    if len(samples) > 1 and sum(work for work, _ in samples[0]) >= 0.05 * total["work"]:
        print("MISSES: a model that uses tensor cores leaves a twentieth of its work in products off them")
        return False
    return all(verdicts) and not total["spills"] and not total["unread"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--gpu", type=float, nargs=3, metavar=("MULTIPROCESSORS", "MHZ", "GB/S"))
    args = parser.parse_args()
    data = args.file.read_bytes()
    if data.startswith(b"\x7fELF"):
        lines = [f"{name:20}{kernel}" for name, kernel in kernels(data) if kernel.loop]
        print(f"{'kernel':20}{HEADING}", *lines, sep="\n")
        return 0
    if not data.startswith(b"\x89EDGE"):
        sys.exit(f"error: {args.file} is neither an .edge file nor a cubin")
    if (version := struct.unpack_from("<I", data, 8)[0]) != FORMAT:
        sys.exit(f"error: {args.file} has format version {version}: compile it again")
    return int(not report(message(data[48 : 48 + struct.unpack_from("<Q", data, 16)[0]]), args))


if __name__ == "__main__":
    sys.exit(main())
