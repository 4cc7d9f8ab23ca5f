"""A hash of all the code that a module can reach: whole modules, and the versions of the libraries under them.

So editing the probe leaves training cached, while editing a helper of the loss does not. Comments, docstrings
and layout do not count.
"""

import ast
import json
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from importlib.metadata import packages_distributions, version
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

from gcl_core.files import hash_of, home, replacing
from gcl_core.methods.registry import address_of, is_outside, method_folders, search_in
from gcl_core.tasks.snapshot import OWN_FILES, PACKAGE, Files, check_as_loaded, module_name, read_package

# The libraries that compute gcl's results, by the names that they are imported and installed under.
NUMERICAL_LIBRARIES = {
    "faiss": "faiss-cpu",
    "lightgbm": "lightgbm",
    "numpy": "numpy",
    "pandas": "pandas",
    "pyarrow": "pyarrow",
    "pymetis": "pymetis",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "sknetwork": "scikit-network",
    "sparse_dot_topn": "sparse-dot-topn",
    "torch": "torch",
    "torch_geometric": "torch-geometric",
}
PARSED_MODULES_FILE = "hashes/modules.json"
ORCHESTRATION = (f"{PACKAGE}/flows/", f"{PACKAGE}/tasks/")
LIBRARY_FILES = {path: file for path, file in OWN_FILES.items() if not path.startswith(ORCHESTRATION)}


class _Module(NamedTuple):
    digest: str
    imports: list[str]


class Code:
    """gcl's source and, for a method from outside, that of its package and of the uninstalled ones that it uses."""

    def __init__(self, method: str | None) -> None:
        self.outside_files: Files = {}
        self.outside_libraries: set[str] = set()
        if method and is_outside(method):
            search_in(method_folders())
            self._add_package(_top_level(address_of(method).partition(":")[0]))

    def _add_package(self, name: str) -> None:
        """The whole of it, since it may import its modules in ways that cannot be read off."""
        files = read_package(name)
        self.outside_files |= files
        for path, file in files.items():
            for imported in map(_top_level, _parse(path, file.content).imports):
                known = imported in self.outside_libraries or imported in map(_top_level, self._outside_modules())
                if known or imported == PACKAGE or imported in sys.stdlib_module_names:
                    continue
                if is_installed(imported):
                    self.outside_libraries.add(imported)
                else:
                    self._add_package(imported)

    def _outside_modules(self) -> list[str]:
        return [module_name(path) for path in self.outside_files]

    def follow_imports(self) -> None:
        """Once the method is imported: it may have extended sys.path to find its helpers."""
        as_first_read = self.outside_files
        self.outside_files = {}
        for package in {_top_level(module_name(path)) for path in as_first_read}:
            self._add_package(package)
        self.outside_files |= as_first_read

    def check_as_loaded(self) -> None:
        check_as_loaded(LIBRARY_FILES | self.outside_files)

    def reachable_from(self, module: str) -> str:
        return _reachable(module) if _top_level(module) == PACKAGE else self._outside_digest

    @cached_property
    def _outside_digest(self) -> str:
        """gcl's exports are imported on demand, so outside code counts as reaching the whole library."""
        own = [_reachable(module_name(path)) for path in sorted(LIBRARY_FILES) if path.endswith(".py")]
        outside = {path: _parse(path, file.content).digest for path, file in self.outside_files.items()}
        return hash_of([own, outside, self.outside_requirements()])

    def outside_requirements(self) -> list[str]:
        return sorted({pinned(name) for library in self.outside_libraries for name in distributions_of(library)})

    def exact_digest(self) -> str:
        """Changes with any byte of the source and with any installed version. It parses none of gcl, so is quick."""
        source = {path: file.content.decode("latin-1") for path, file in (OWN_FILES | self.outside_files).items()}
        installed = sorted(folder.name for entry in sys.path for folder in _installations(entry))
        return hash_of([source, installed])


@cache
def code_of(method: str | None) -> Code:
    """Read at the first call, as the method is imported only once."""
    return Code(method)


def pinned(distribution: str) -> str:
    """Without a build's suffix, such as PyTorch's `+cpu`."""
    return f"{distribution}=={version(distribution).partition('+')[0]}"


def distributions_of(library: str) -> list[str]:
    if library in NUMERICAL_LIBRARIES:
        return [NUMERICAL_LIBRARIES[library]]
    return packages_distributions().get(library, [])


def is_installed(library: str) -> bool:
    """Whether it lies among the installed packages, where its version stands for its code."""
    spec = find_spec(library)
    places = [spec.origin, *(spec.submodule_search_locations or [])] if spec else []
    folders = {"site-packages", "dist-packages", Path(sysconfig.get_path("purelib")).name}
    return any(place and folders.intersection(Path(place).parts) for place in places)


def _installations(path_entry: str) -> list[Path]:
    return list(Path(path_entry).glob("*.dist-info"))


def _top_level(module: str) -> str:
    return module.partition(".")[0]


@cache
def _reachable(root: str) -> str:
    """For one of gcl's own modules."""
    digests: dict[str, str] = {}
    pending = [root]
    while pending:
        name = pending.pop()
        if name in digests:
            continue
        if name in NUMERICAL_LIBRARIES:
            digests[name] = _pinned_library(name)
        elif module := _load_own_modules().get(name):
            digests[name] = module.digest
            pending += module.imports
        # Importing a module runs its packages too.
        if "." in name:
            pending.append(name.rpartition(".")[0])
    return hash_of(digests)


@cache
def _pinned_library(library: str) -> str:
    return pinned(NUMERICAL_LIBRARIES[library])


@cache
def _load_own_modules() -> dict[str, _Module]:
    """Return gcl's modules by name. Parsing them takes half a second, so the result is cached under GCL_HOME."""
    sources = {path: file.content for path, file in OWN_FILES.items() if path.endswith(".py")}
    source_hash = hash_of([sys.version, {path: content.decode("latin-1") for path, content in sources.items()}])
    cache_file = home() / PARSED_MODULES_FILE
    with suppress(OSError, ValueError):
        cached_hash, cached_modules = json.loads(cache_file.read_bytes())
        if cached_hash == source_hash:
            return {name: _Module(*fields) for name, fields in cached_modules.items()}
    modules = {module_name(path): _parse(path, content) for path, content in sources.items()}
    if home().is_dir():
        with suppress(OSError), replacing(cache_file) as draft:
            draft.write_text(json.dumps([source_hash, modules]))
    return modules


@cache
def _parse(path: str, content: bytes) -> _Module:
    try:
        tree = ast.parse(content)
    except SyntaxError, ValueError:  # such a file is never imported, or its import will say so
        return _Module(hash_of(content.decode("latin-1")), [])
    package = path.rpartition("/")[0].replace("/", ".")
    imports: set[str] = set()
    for node in _statements(tree):
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = resolve_name("." * node.level + (node.module or ""), package)
                # Each name may be a module itself.
                imports.update([module], (f"{module}.{alias.name}" for alias in node.names))
        elif isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node, False):
            node.body = node.body[1:]
    return _Module(hash_of(ast.unparse(tree)), sorted(imports))


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """The node and every statement within it, but for those that only a type checker runs."""
    yield node
    only_for_types = isinstance(node, ast.If) and isinstance(node.test, ast.Name) and node.test.id == "TYPE_CHECKING"
    for part in ("orelse",) if only_for_types else ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            yield from _statements(child)
