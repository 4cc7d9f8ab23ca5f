"""A CUDA device simulated on the CPU, for machines without a GPU.

Tensors that are "on the GPU" are CPU tensors whose storage is marked. They report a CUDA device, so the code under test
takes its GPU branches, and they obey CUDA's rules: no NumPy view, no operation with a host tensor, a separate random
number generator, and a limited capacity. The simulation counts launches, transfers and synchronizations. It says
nothing about CUDA's kernels, their rounding or their speed.
"""

import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

CUDA = torch.device("cuda", 0)
# The host must wait for these operators, to read a value or the size of their output.
SYNCHRONIZING_OPERATORS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal", "_unique2", "unique_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh"),
}
# These accept host indices for a tensor on the GPU.
INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
UNCHECKED_OPERATORS = {"set_", "_has_compatible_shallow_copy_type"}


def list_tensors(*values):
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple | dict):
            tensors += list_tensors(*(value.values() if isinstance(value, dict) else value))
    return tensors


def list_storages(tensor):
    """The first storage is that of the values."""
    if tensor.layout == torch.strided:
        return [tensor.untyped_storage()]
    with torch._C._DisableTorchDispatch():
        tensor = tensor.detach()
        if tensor.layout == torch.sparse_csr:
            arrays = tensor.values(), tensor.crow_indices(), tensor.col_indices()
        elif tensor.layout == torch.sparse_csc:
            arrays = tensor.values(), tensor.ccol_indices(), tensor.row_indices()
        else:
            arrays = tensor._values(), tensor._indices()
        return [array.untyped_storage() for array in arrays]


def is_on_gpu(tensor):
    return getattr(list_storages(tensor)[0], "is_on_simulated_gpu", False)


def is_gpu_device(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class SimulatedGpu:
    """Attributes:
    capacity: the bytes beyond which an allocation fails. It may be below the reported `total_memory`.
    counts: the number of `launches` and `synchronizations`, and `uploaded_bytes`.
    uploads: each uploaded host tensor. Keeping them prevents the reuse of their addresses.
    """

    def __init__(self, total_memory=80 * 2**30):
        self.total_memory = self.capacity = total_memory
        self.allocated_bytes = self.peak_bytes = 0
        self.counts = Counter()
        self.uploads = []
        self.generator = torch.Generator()
        # Whether a call on GPU tensors is running, whose own temporaries are on the GPU too.
        self.is_in_gpu_call = False

    def mark(self, *values):
        for storage in (storage for tensor in list_tensors(values) for storage in list_storages(tensor)):
            if not getattr(storage, "is_on_simulated_gpu", False):
                if self.allocated_bytes + storage.nbytes() > self.capacity:
                    raise torch.OutOfMemoryError("CUDA out of memory (simulated)")
                storage.is_on_simulated_gpu = True
                self._add_bytes(storage.nbytes())
                weakref.finalize(storage, self._add_bytes, -storage.nbytes())

    def _add_bytes(self, byte_count):
        self.allocated_bytes += byte_count
        self.peak_bytes = max(self.peak_bytes, self.allocated_bytes)

    def record_transfer(self, source, is_blocking):
        self.counts["synchronizations"] += bool(is_blocking or is_on_gpu(source))
        if is_on_gpu(source):
            return
        arrays = [source.values(), source.col_indices()] if source.is_sparse_csr else [source]
        self.uploads += arrays
        self.counts["uploaded_bytes"] += sum(array.nbytes for array in arrays)

    @contextmanager
    def activate(self):
        cuda_functions = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "get_device_properties": lambda device=None: SimpleNamespace(total_memory=self.total_memory),
            "mem_get_info": lambda device=None: (self.capacity - self.allocated_bytes, self.total_memory),
            "memory_allocated": lambda device=None: self.allocated_bytes,
            "max_memory_allocated": lambda device=None: self.peak_bytes,
            "get_rng_state": lambda device=None: self.generator.get_state(),
            "set_rng_state": lambda state, device=None: self.generator.set_state(state),
            # Another stream of numbers than the CPU's for the same seed.
            "manual_seed": lambda seed: self.generator.manual_seed(seed + 1),
            "device": lambda device: nullcontext(),
            "is_current_stream_capturing": lambda: False,
            **dict.fromkeys(("init", "synchronize", "empty_cache", "reset_peak_memory_stats"), lambda *_: None),
        }
        with ExitStack() as stack:
            stack.enter_context(mock.patch.multiple(torch.cuda, **cuda_functions))
            stack.enter_context(_PythonApi(self))
            stack.enter_context(_Operators(self))
            yield self


class _PythonApi(TorchFunctionMode):
    """Translates the device arguments and attributes that Python code sees."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("device", "is_cuda", "is_cpu") and is_on_gpu(args[0]):
                return {"device": CUDA, "is_cuda": True, "is_cpu": False}[attribute]
            return function(*args)
        if name in ("numpy", "__array__") and is_on_gpu(args[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in ("to", "cpu"):
            return self._move(args[0], *(args[1:] if name == "to" else ["cpu"]), **kwargs)
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name in ("__getitem__", "__setitem__") and is_on_gpu(args[0]):
            args = args[0], self._upload_indices(args[1]), *args[2:]
        inputs = list_tensors(args, kwargs)
        if is_gpu_device(kwargs.get("device")):
            kwargs["device"], runs_on_gpu = "cpu", True
            self.gpu.counts["synchronizations"] += name == "tensor"
        else:
            runs_on_gpu = kwargs.get("device") is None and any(map(is_on_gpu, inputs))
        self.gpu.counts["synchronizations"] += name == "tolist" and runs_on_gpu
        # An assignment runs where its target is.
        self.gpu.is_in_gpu_call = is_on_gpu(args[0]) if name in ("__setitem__", "copy_") else runs_on_gpu
        try:
            result = function(*args, **kwargs)
        finally:
            self.gpu.is_in_gpu_call = False
        if runs_on_gpu and name != "copy_":
            self.gpu.mark(result)
        return result

    def _upload_indices(self, index):
        if isinstance(index, tuple):
            return tuple(map(self._upload_indices, index))
        return self._move(torch.as_tensor(index), CUDA) if isinstance(index, Tensor | np.ndarray) else index

    def _move(self, tensor, *args, **kwargs):
        device, dtype, is_non_blocking, _ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor) and is_on_gpu(args[0]):
            device = CUDA
        if device is None or is_gpu_device(device) == is_on_gpu(tensor):
            return tensor.to(dtype or tensor.dtype)
        self.gpu.record_transfer(tensor, not is_non_blocking)
        with torch._C._DisableTorchDispatch():
            copy = tensor.to(dtype or tensor.dtype, copy=True)
        if is_gpu_device(device):
            self.gpu.mark(copy)
        return copy


class _Operators(TorchDispatchMode):
    """Checks and counts each operator, in backward passes too."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    @classmethod
    def _should_skip_dynamo(cls):
        """Otherwise PyTorch imports its compiler, and wraps every call."""
        return False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return self._run(operator, args, kwargs or {})

    def _run(self, operator, args, kwargs):
        gpu, name = self.gpu, operator.overloadpacket.__name__
        inputs = list_tensors(args, kwargs)
        if name == "copy_" and is_on_gpu(args[0]) != is_on_gpu(args[1]):
            gpu.record_transfer(args[1], is_blocking=True)
            return operator(*args, **kwargs)
        if name == "lift_fresh" or not (any(map(is_on_gpu, inputs)) if inputs else gpu.is_in_gpu_call):
            return operator(*args, **kwargs)
        self._check_devices(operator, args, kwargs)
        gpu.counts["launches"] += not operator.is_view
        gpu.counts["synchronizations"] += self._is_synchronizing(name, args, kwargs)
        with self._use_gpu_generator() if torch.Tag.nondeterministic_seeded in operator.tags else nullcontext():
            result = operator(*args, **kwargs)
        gpu.mark(result)
        return result

    def _check_devices(self, operator, args, kwargs):
        name = operator.overloadpacket.__name__
        checked = [args[0], *args[2:]] if name in INDEXING_OPERATORS else [args, kwargs]
        targets = [args[0]] if name.endswith("_") or name in INDEXING_OPERATORS else [kwargs.get("out")]
        # A scalar on the host may be an operand, but not a target.
        arrays = [tensor for tensor in list_tensors(checked) if tensor.ndim] + list_tensors(targets)
        if name not in UNCHECKED_OPERATORS and not all(map(is_on_gpu, arrays)):
            raise RuntimeError(f"Expected all tensors to be on the same device in {operator}, but found cuda:0 and cpu")

    def _is_synchronizing(self, name, args, kwargs):
        if name in INDEXING_OPERATORS:
            return any(index.dtype == torch.bool or not is_on_gpu(index) for index in list_tensors(args[1]))
        return name in SYNCHRONIZING_OPERATORS or (name == "repeat_interleave" and kwargs.get("output_size") is None)

    @contextmanager
    def _use_gpu_generator(self):
        host_state = torch.get_rng_state()
        torch.set_rng_state(self.gpu.generator.get_state())
        try:
            yield
        finally:
            self.gpu.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(host_state)
