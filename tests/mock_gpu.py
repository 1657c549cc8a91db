"""A mock GPU that computes on the CPU but tracks the device of each tensor.

It rejects the operations that CUDA rejects, and counts uploads and device synchronizations.
"""

import traceback
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
SCALAR_READ_OPS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}
DYNAMIC_SHAPE_OPS = {"nonzero", "unique", "masked_select"}
ERROR_CHECKING_OPS = {f"linalg_{name}" for name in ("cholesky", "eigh", "solve", "inv", "svd")} | {"cholesky_inverse"}
HOST_UPLOAD_OPS = {"tensor", "as_tensor", "new_tensor"}


def is_on_gpu(value):
    return isinstance(value, Tensor) and getattr(value.untyped_storage(), "is_on_gpu", False)


def mark_on_gpu(result):
    for leaf in tree_leaves(result):
        if isinstance(leaf, Tensor):
            leaf.untyped_storage().is_on_gpu = True
    return result


def get_caller_name():
    frames = (frame for frame in reversed(traceback.extract_stack()) if "/matdesign/" in frame.filename)
    return next((frame.name for frame in frames if not frame.filename.endswith("device.py")), "")


class MockGpu(TorchFunctionMode):
    """A torch function mode that counts `uploads` and `syncs` by calling function. A download counts as a sync."""

    def __init__(self):
        super().__init__()
        self.uploads, self.syncs = Counter(), Counter()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        if name == "__get__" and is_on_gpu(args[0]):
            device_attributes = {"device": CUDA, "is_cpu": False, "is_cuda": True}
            return device_attributes.get(func.__self__.__name__, func(*args))
        if name in ("__get__", "__set__", "_has_compatible_shallow_copy_type"):
            return func(*args)
        if name in ("to", "cpu"):
            return self.move_tensor(args[0], [CPU] if name == "cpu" else [*args[1:], *kwargs.values()])
        if name in ("__getitem__", "__setitem__"):
            return self.index_tensor(func, *args)
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        on_gpu = any(map(is_on_gpu, tensors))
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]).type == "cuda", CPU
        elif on_gpu:
            self.check_operation(name, tensors)
        if on_gpu and name in HOST_UPLOAD_OPS:
            self.uploads[get_caller_name()] += 1
        result = func(*args, **kwargs)
        return mark_on_gpu(result) if on_gpu else result

    def check_operation(self, name, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert a CUDA tensor to numpy")
        if name != "copy_" and any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} was given tensors on two devices")
        if name in SCALAR_READ_OPS | DYNAMIC_SHAPE_OPS | ERROR_CHECKING_OPS:
            self.syncs[get_caller_name()] += 1

    def move_tensor(self, tensor, targets):
        on_gpu, result = is_on_gpu(tensor), tensor
        for target in targets:
            if isinstance(target, Tensor):
                on_gpu, result = is_on_gpu(target), result.to(target.dtype)
            elif isinstance(target, torch.dtype):
                result = result.to(target)
            elif isinstance(target, torch.device | str):
                on_gpu = torch.device(target).type == "cuda"
        if on_gpu != is_on_gpu(tensor):
            (self.uploads if on_gpu else self.syncs)[get_caller_name()] += 1
            result = result.clone()
        return mark_on_gpu(result) if on_gpu else result

    def index_tensor(self, func, tensor, index, *value):
        parts = index if isinstance(index, tuple) else (index,)
        if not is_on_gpu(tensor):
            if any(map(is_on_gpu, (*parts, *value))):
                raise RuntimeError("a CPU tensor was indexed or filled from the device")
            return func(tensor, index, *value)
        for part in parts:
            if is_on_gpu(part) and part.dtype == torch.bool:
                self.syncs[get_caller_name()] += 1
            elif isinstance(part, Tensor | np.ndarray | list | tuple) and not is_on_gpu(part):
                self.uploads[get_caller_name()] += 1
        return mark_on_gpu(func(tensor, index, *value))


@contextmanager
def mock_gpu():
    with (
        patch("torch.cuda.is_available", return_value=True),
        patch("torch.cuda.device_count", return_value=1),
        MockGpu() as gpu,
    ):
        yield gpu
