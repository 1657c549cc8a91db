"""Device selection, thread limits, and conversion between arrays and tensors."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import threadpool_limits
from torch import Tensor

from matdesign.config.base import check_device
from matdesign.errors import SpecError
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import register_codec

# A GPU takes seconds to initialise, which is more than it saves on a table with fewer conditions than this.
MIN_GPU_CONDITIONS = 150
GPU_STEPS_PER_CHECK = 4


def choose_device(request: str, n_conditions: int) -> torch.device:
    """Return the device that `request` ("auto" or a device name) selects. Raise SpecError if it is not available."""
    check_device(request)
    if request == "auto":
        return torch.device("cuda" if n_conditions >= MIN_GPU_CONDITIONS and torch.cuda.is_available() else "cpu")
    device = torch.device(request)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        problem = "no such CUDA GPU" if torch.cuda.is_available() else "no CUDA GPU"
        raise SpecError(f"--device {request}: torch finds {problem} here. Use --device cpu, or a CUDA build of torch.")
    return device


@contextmanager
def set_torch_threads(count: int | None) -> Iterator[None]:
    """Set torch's thread count within the context. A `count` of None leaves it unchanged."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count or previous)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


@contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Limit torch to `count` threads, and BLAS to one: NumPy's products are small and would only compete with torch."""
    import_module("scipy.linalg")  # it has its own thread pool, and only a loaded library can be limited
    with threadpool_limits(1), set_torch_threads(count):
        yield


def to_tensor(array: Any, device: torch.device) -> Tensor:
    """Return a contiguous float64 copy of `array` on `device`."""
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C")).to(device)


def split_buffer(buffer: Tensor, parts: Sequence[Tensor | NDArray[Any]]) -> list[Tensor]:
    """Return consecutive views of the flat `buffer`, with the shapes of `parts`."""
    chunks = buffer.split([math.prod(part.shape) for part in parts])
    return [chunk.view(part.shape) for chunk, part in zip(chunks, parts, strict=True)]


def to_tensors(arrays: Sequence[ArrayLike], device: torch.device) -> list[Tensor]:
    """Copy `arrays` to `device` as float64 in one transfer, since a transfer costs more than small arithmetic."""
    parts = [np.asarray(array, dtype=np.float64) for array in arrays]
    return split_buffer(torch.from_numpy(np.concatenate([part.ravel() for part in parts])).to(device), parts)


def pad_arrays(arrays: Sequence[ArrayLike], fill: float = 0.0) -> FloatArray:
    """Stack `arrays` along a new first axis, each padded with `fill` to the largest size along every axis."""
    shapes = list(map(np.shape, arrays))
    if len(set(shapes)) == 1:
        return np.array(arrays, dtype=np.float64)
    stacked = np.full((len(arrays), *np.max(shapes, axis=0)), fill, dtype=np.float64)
    for target, array, shape in zip(stacked, arrays, shapes, strict=True):
        target[tuple(map(slice, shape))] = array
    return stacked


def stack_padded(arrays: Sequence[NDArray[Any]], device: torch.device, fill: float = 0.0) -> Tensor:
    """Pad `arrays` with `fill` to a common shape, and stack them into one float64 tensor on `device`."""
    return torch.from_numpy(pad_arrays(arrays, fill)).to(device)


def to_array(tensor: Tensor) -> NDArray[Any]:
    """Return `tensor` as a NumPy array, which shares its memory if it is on the CPU."""
    return tensor.detach().cpu().numpy()


def to_arrays(tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Return `tensors` as arrays. Those on a GPU are copied in one transfer, and so are promoted to one dtype."""
    gpu_tensors = [tensor for tensor in tensors if not tensor.is_cpu]
    if not gpu_tensors:
        return list(map(to_array, tensors))
    copies = iter(split_buffer(torch.cat([tensor.flatten() for tensor in gpu_tensors]).cpu(), gpu_tensors))
    return [to_array(tensor if tensor.is_cpu else next(copies)) for tensor in tensors]


def get_chunk_elements(device: torch.device) -> int:
    """Return the maximum element count of a working tensor on `device`: a few times the cache size on a CPU."""
    return 2**24 if device.type == "cuda" else 2**19


def should_check_convergence(n_steps: int, device: torch.device) -> bool:
    """Return whether to test convergence at this step. A test synchronises a GPU, so there it is done less often."""
    return device.type == "cpu" or n_steps % GPU_STEPS_PER_CHECK == GPU_STEPS_PER_CHECK - 1


register_codec(Tensor, to_array, to_tensor)
