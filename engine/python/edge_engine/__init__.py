"""Fast ONNX inference for Jetson and ARM Linux boards.

    session = edge_engine.Model("model.onnx").session()
    outputs = session.run({"images": array})

`InferenceSession` takes the calls of ONNX Runtime's class of that name.
"""

from ._errors import (
    Error,
    FileError,
    InvalidArgumentError,
    InvalidModelError,
    ResourceError,
    RunError,
    UnsupportedError,
    WrongTypeError,
)
from ._frame import Frame, Transform
from ._inference import InferenceSession, ModelMetadata, NodeArg
from ._model import Model, TensorInfo, compile
from ._native import VERSION as __version__
from ._options import Options
from ._quantize import QuantizeReport, quantize
from ._runtime_options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from ._session import Detection, Session

__all__ = [
    "Detection",
    "Error",
    "ExecutionMode",
    "FileError",
    "Frame",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgumentError",
    "InvalidModelError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "Options",
    "QuantizeReport",
    "ResourceError",
    "RunError",
    "RunOptions",
    "Session",
    "SessionOptions",
    "TensorInfo",
    "Transform",
    "UnsupportedError",
    "WrongTypeError",
    "__version__",
    "compile",
    "get_available_providers",
    "get_device",
    "quantize",
]
