"""Times a network in the engines that `gpu.py` races. Inputs and outputs stay on the GPU, and a run is one graph."""

import importlib
import importlib.util
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

# JetPack leaves this off the PATH.
JETPACK_TOOLS = "/usr/src/tensorrt/bin"
TRTEXEC_FLAGS = {"fp32": [], "fp16": ["--fp16"], "int8": ["--fp16", "--int8"]}


def graph_ms(run: Callable[[], object]) -> float:
    graph = torch.cuda.CUDAGraph()
    for _ in range(2):
        run()
    with torch.cuda.graph(graph):
        run()
    times = []
    for _ in range(50):
        start = time.perf_counter()
        graph.replay()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times)


def torch_ms(network: nn.Module, inputs: list[torch.Tensor], precision: str) -> float:
    """The better of PyTorch's two layouts."""
    dtype = torch.float32 if precision == "fp32" else torch.float16
    network = network.eval().to("cuda", dtype)
    inputs = [x.to("cuda", dtype) for x in inputs]
    times = []
    for layouts in ({}, {4: torch.channels_last, 5: torch.channels_last_3d}):
        for tensor in [*network.parameters(), *inputs]:
            tensor.data = tensor.data.contiguous(memory_format=layouts.get(tensor.dim(), torch.contiguous_format))
        times.append(graph_ms(lambda: network(*inputs)))
    return min(times)


def trtexec_ms(program: str, model: Path, precision: str) -> float:
    flags = ["--noTF32", "--useCudaGraph", "--noDataTransfers", *TRTEXEC_FLAGS[precision]]
    report = subprocess.run([program, f"--onnx={model}", *flags], check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(re.findall(r"GPU Compute Time: .*median = ([\d.]+) ms", report)[-1])


def package_ms(model: Path, precision: str) -> float:
    trt = importlib.import_module("tensorrt")
    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.EXPLICIT_BATCH))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(model)):
        raise RuntimeError(f"TensorRT refuses {model}: {parser.get_error(0)}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if precision == "fp16":
        config.set_flag(trt.BuilderFlag.FP16)
    runtime = trt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, config))
    context = engine.create_execution_context()
    tensors = {name: torch.randn(tuple(engine.get_tensor_shape(name)), device="cuda") for name in engine}
    for name, tensor in tensors.items():
        context.set_tensor_address(name, tensor.data_ptr())
    return graph_ms(lambda: context.execute_async_v3(torch.cuda.current_stream().cuda_stream))


def tensorrt_ms(model: Path, precision: str) -> float | None:
    """Of the float model. None without TensorRT, or for INT8 without `trtexec`, which makes up the scales."""
    if program := shutil.which("trtexec") or shutil.which("trtexec", path=JETPACK_TOOLS):
        return trtexec_ms(program, model, precision)
    if precision != "int8" and importlib.util.find_spec("tensorrt"):
        return package_ms(model, precision)
    return None
