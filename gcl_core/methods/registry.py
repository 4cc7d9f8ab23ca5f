"""The methods by name: gcl's own, those of installed packages, and any `package.module:Class`."""

import os
import sys
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from gcl_core.errors import GclError, unknown
from gcl_core.files import read_yaml

if TYPE_CHECKING:
    from gcl_core.methods.base import Method

AUTO = "auto"
DEFAULT_METHOD = "dkgccl"
ENTRY_POINTS = "gcl.methods"
METHOD_PATH = "GCL_METHOD_PATH"
# Addresses rather than classes, so that no method's cache depends on another's code.
BUILT_IN = {
    "dkgccl": "gcl_core.methods.dkgccl.method:DKGCCL",
    "gtca": "gcl_core.methods.gtca.method:GTCA",
    "structcomp": "gcl_core.methods.structcomp:StructComp",
    "dgi": "gcl_core.methods.dgi:DGI",
    "grace": "gcl_core.methods.grace:GRACE",
    "bgrl": "gcl_core.methods.bgrl:BGRL",
    "prone": "gcl_core.methods.prone:ProNE",
    "node2vec": "gcl_core.methods.node2vec:Node2Vec",
    "gcn": "gcl_core.methods.supervised:GCN",
    "mlp": "gcl_core.methods.supervised:MLP",
}
# The methods that `--preset auto` reaches.
AUTOMATIC = {
    "dkgccl:auto": "gcl_core.methods.auto.method:Auto",
    "structcomp:auto": "gcl_core.methods.structcomp:AutoStructComp",
}
# It only opens the models that `--preset auto` made in format 1.
FIRST_AUTO = "dkgccl:auto-format-1"
OWN = BUILT_IN | AUTOMATIC | {FIRST_AUTO: "gcl_core.methods.auto.format_1:FirstAuto"}


def named_methods() -> dict[str, str]:
    installed = {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: address for name, address in installed.items() if name not in BUILT_IN}


def split_preset(name: str) -> tuple[str, str | None]:
    """`dkgccl:auto` and `package.module:Class:fast` each name a method and a preset."""
    first = name.partition(":")[0]
    # Listing the installed methods reads every package's metadata.
    parts = 1 if first in BUILT_IN or first in named_methods() else 2
    pieces = name.split(":", parts)
    return ":".join(pieces[:parts]), pieces[parts] if len(pieces) > parts else None


def method_and_preset(method: str, preset: str | None, earlier: str | None = None) -> tuple[str, str | None]:
    """Apart, however they were given. Without a method, it is the preset file's, the `earlier` run's or the default."""
    name, own = split_preset(method) if method else ("", None)
    if own and preset not in (None, own):
        raise GclError(f"{method} names a preset already. Leave out the preset {preset}.")
    preset = own or preset
    if not name and preset and Path(preset).is_file() and (named := read_yaml(Path(preset)).get("method")):
        name = split_preset(str(named))[0]
    return name or split_preset(earlier or DEFAULT_METHOD)[0], preset


def address_of(name: str) -> str:
    """`module:Class`, found without importing it."""
    if address := OWN.get(name) or named_methods().get(name):
        return address
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise unknown(
            "method", name, [*named_methods(), f"{DEFAULT_METHOD}:{AUTO}", "or your own as package.module:Class"]
        )
    return name


def name_of(method: type[Method]) -> str:
    """The name under which `find_method` finds the class again."""
    address = f"{method.__module__}:{method.__qualname__}"
    return next((name for name, known in OWN.items() if known == address), address)


def is_outside(name: str) -> bool:
    return name not in OWN


def method_folders() -> list[str]:
    """Where a method that is not installed is looked for: GCL_METHOD_PATH, or else the current folder."""
    folders = (os.environ.get(METHOD_PATH) or ".").split(os.pathsep)
    return [os.path.realpath(folder) for folder in folders]


def search_in(folders: list[str]) -> None:
    """They come last, so that a user's file never hides an installed package."""
    sys.path += [folder for folder in folders if folder not in sys.path]


def find_method(name: str) -> type[Method]:
    from gcl_core.methods.base import Method  # loads PyTorch; see `gcl_core.__init__`

    module, _, attribute = address_of(name).partition(":")
    if is_outside(name):
        search_in(method_folders())
    try:
        method = getattr(import_module(module), attribute)
    except Exception as error:
        if not is_outside(name) or os.environ.get("GCL_DEBUG"):
            raise
        not_found = isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}.")
        where = f"Its module must be installed, or lie in the current folder or in {METHOD_PATH}."
        raise GclError(
            f"The method {name} cannot be loaded: {type(error).__name__}: {str(error).rstrip('.')}. "
            + (where if not_found else "GCL_DEBUG=1 shows the traceback.")
        ) from None
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise GclError(f"{name} is not a subclass of gcl_core.Method.")
    if missing := [hook for hook in ("fit", "embed") if getattr(method, hook) is getattr(Method, hook)]:
        raise GclError(f"The method {name} has no {' and no '.join(missing)}. See help(gcl_core.Method).")
    return method
