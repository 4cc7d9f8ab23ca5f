"""Choosing the CPU or a GPU, and reading a GPU's capacity."""

import os

import torch

from gcl_core.errors import GclError
from gcl_core.files import gigabytes_in

CPU = torch.device("cpu")
# The device that `auto` resolves to. A GPU worker sets it to `cuda`, so that a failed GPU is an error.
DEVICE_VARIABLE = "GCL_DEVICE"
# CUDA's libraries report a failed allocation of their own as a plain RuntimeError with one of these texts.
LIBRARY_OUT_OF_MEMORY_MESSAGES = ("CUDA error: out of memory", "STATUS_ALLOC_FAILED")


def choose_device(name: str = "auto") -> torch.device:
    """Resolve `auto`, `cpu`, `cuda` or `cuda:N`. A GPU that is requested and does not start is an error."""
    if name == "auto":
        name = os.environ.get(DEVICE_VARIABLE) or "auto"
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device_type, _, index = name.partition(":")
    # With a broken driver, PyTorch counts devices although none is available.
    gpu_count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name != "cpu" and not (device_type == "cuda" and (index or "0") in map(str, range(gpu_count))):
        raise GclError(
            f"Device {name!r} is not available ({gpu_count} working CUDA devices found). Use auto, cpu or cuda:N."
        )
    return torch.device(name)


def get_device_memory(device: torch.device) -> int:
    """Return a GPU's memory in bytes, or GCL_DEVICE_MEMORY_GB if that is lower."""
    total = torch.cuda.get_device_properties(device).total_memory
    return min(total, gigabytes_in("GCL_DEVICE_MEMORY_GB", total))


def get_available_device_memory(device: torch.device) -> int:
    """Return the bytes of a GPU that are free or allocated by this process."""
    free_bytes, _ = torch.cuda.mem_get_info(device)
    return free_bytes + torch.cuda.memory_allocated(device)


def is_out_of_device_memory(error: RuntimeError) -> bool:
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return any(message in str(error) for message in LIBRARY_OUT_OF_MEMORY_MESSAGES)
