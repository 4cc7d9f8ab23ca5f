"""Weights, as safetensors."""

from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from gcl_core.compute.runtime import Runtime


def save_weights(module: nn.Module, file: Path) -> None:
    save_file({name: tensor.contiguous() for name, tensor in module.state_dict().items()}, file)
    # safetensors writes for its owner alone, and workers may share the folder.
    file.chmod(file.parent.stat().st_mode & 0o666)


def node_buffers(module: nn.Module) -> dict[str, Tensor]:
    """Those that a part of the module lists as `by_node`. They grow with the graph, and so may lie off the device."""
    return {
        f"{path}.{name}".lstrip("."): part.get_buffer(name)
        for path, part in module.named_modules()
        for name in getattr(part, "by_node", ())
    }


def load_weights(module: nn.Module, file: Path) -> None:
    """An empty buffer takes the stored shape."""
    stored = load_file(file)
    large = node_buffers(module)
    for name, buffer in module.named_buffers():
        if name in stored and name in large:
            buffer.data = Runtime(device=buffer.device).allocate(
                *stored[name].shape, dtype=buffer.dtype, spill_first=True
            )
        elif name in stored and not buffer.numel():
            buffer.resize_(stored[name].shape)
    module.load_state_dict(stored)


def copy_tensors(sources: list[Tensor], targets: list[Tensor]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target.copy_(source)
