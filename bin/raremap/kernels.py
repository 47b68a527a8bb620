"""The decorator of all Numba kernels. It selects their processor target and connects them to `raremap.kernel_cache`.

Nothing here changes Numba's global configuration, so other Numba code in the same process is unaffected.

Numba compiles its implementation of each NumPy function from Python, once for each combination of argument types and
options. Kernels therefore use scalar loops: assigning an array to a slice, for example, adds 2 s of compilation.
"""

# Numba creates its settings and the fields of `CompileResult` at run time.
# mypy: disable-error-code="attr-defined, call-arg, misc"

import functools
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite.binding
import numba
import numpy as np
from numba.core import config, serialize, types
from numba.core.caching import NullCache
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext
from numba.core.extending import _Intrinsic
from numba.core.registry import CPUDispatcher, CPUTarget, cpu_target

from raremap import kernel_cache

type Signature = tuple[types.Type, ...]

_PORTABLE_CPU_NAME = "x86-64-v3"
# The x86-64 psABI's level 3, in LLVM's names.
_PORTABLE_CPU_FEATURES = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse3 sse4.1 sse4.2 ssse3 xsave"


def define_kernel(*signatures: Signature, portable: bool = True, **options: Any) -> Callable[[Callable], Any]:
    """Return a decorator like `numba.njit(cache=True, **options)`.

    `signatures` are the argument types that a run passes from Python, which `compile_kernels` precompiles. Other types
    are compiled at the first call. Without `signatures`, the function can be called only from other kernels, which
    embed its code. With `portable=False`, the kernel uses every instruction of the host processor, and a node with a
    different processor compiles it again.
    """

    def decorate(function: Callable) -> Any:
        if config.DISABLE_JIT:
            return function
        target_options = {"nopython": True, "no_cfunc_wrapper": True, "no_cpython_wrapper": not signatures} | options
        return Kernel(function, signatures, _PORTABLE_TARGET if portable else cpu_target, target_options)

    return decorate


def make_read_only(array_type: types.Array) -> types.Array:
    """Return the type of an array that is not writeable, such as a view of an Arrow buffer or of `bytes`."""
    return array_type.copy(readonly=True)


class Kernel(CPUDispatcher):
    """A Numba dispatcher that compiles for `target`, and caches its machine code in `raremap.kernel_cache`."""

    def __init__(
        self, function: Callable, signatures: tuple[Signature, ...], target: CPUTarget, options: dict[str, Any]
    ) -> None:
        self.targetdescr = target
        super().__init__(function, targetoptions=options)
        self.run_signatures = signatures
        if signatures:
            self._cache = _KernelCache(self)

    def add_overload(self, result: CompileResult) -> None:
        """Register a compiled signature. Numba calls this method after it compiles or loads one."""
        if self.run_signatures:
            super().add_overload(result)
        else:
            # The entry point has no Python wrapper, so it must stay out of the dispatch table.
            self.overloads[tuple(result.signature.args)] = result

    def _compile_for_args(self, *arguments: Any, **keywords: Any) -> Any:
        if not self.run_signatures:
            raise TypeError(f"{self.__name__} has no signature in `define_kernel`, so only kernels can call it.")
        return super()._compile_for_args(*arguments, **keywords)

    def build_cache_entries(self) -> dict[str, bytes]:
        """Return the cache entry of each of `run_signatures` by name. Only those that are not cached are compiled."""
        entries = {}
        for signature in self.run_signatures:
            name = _format_entry_name(self, signature)
            content = kernel_cache.read_entry(name)
            if content is None:
                self.compile(signature)
                content = self._cache.contents[name]
            entries[name] = content
        return entries


class _KernelCache(NullCache):
    """One immutable entry for each signature. There is no index file, which concurrent processes could corrupt."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self.contents: dict[str, bytes] = {}
        """The entries that this process has loaded or compiled, by name."""

    def load_overload(self, signature: Signature, context: CPUContext) -> CompileResult | None:
        name = _format_entry_name(self._kernel, signature)
        content = kernel_cache.read_entry(name)
        if content is None:
            return None
        self.contents[name] = content
        context.refresh()
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Signature, result: CompileResult) -> None:
        if result.library.has_dynamic_globals:
            raise TypeError(f"{self._kernel.__name__} cannot be cached: it embeds a pointer or a large global array.")
        name = _format_entry_name(self._kernel, signature)
        self.contents[name] = serialize.dumps(result._replace(type_annotation=None)._reduce())
        kernel_cache.write_entry(name, self.contents[name])


def _format_entry_name(kernel: Kernel, signature: Signature) -> str:
    """Return the kernel's name and a digest of its code, argument types, compiler and processor target."""
    versions = sys.version_info[:2], sys.abiflags, numba.__version__, llvmlite.__version__, np.__version__
    settings = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE, config.USING_SVML
    processor = kernel.targetctx.codegen().magic_tuple()
    key = versions, settings, processor, [str(argument) for argument in signature], _describe_dependency(kernel)
    return f"{kernel.py_func.__module__}.{kernel.__name__}.{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}"


def _describe_dependency(value: Any) -> Any:
    """Return nested literals that identify `value` and all that it refers to, regardless of paths and line numbers."""
    match value:
        case Kernel():
            return _describe_dependency(value.targetoptions), _describe_dependency(value.py_func)
        case _Intrinsic():
            return _describe_dependency(value._defn)
        case FunctionType() if not value.__module__.startswith(("numba.", "numpy.")):
            closure = [cell.cell_contents for cell in value.__closure__ or ()]
            return _describe_dependency([value.__code__, value.__defaults__, closure, _resolve_globals(value)])
        case CodeType():
            return value.co_code, value.co_exceptiontable, value.co_names, _describe_dependency(value.co_consts)
        case np.ndarray():
            return value.dtype.str, value.shape, value.tobytes()
        case tuple() | list():
            return [_describe_dependency(item) for item in value]
        case dict():
            return _describe_dependency(sorted(value.items()))
        case set() | frozenset():
            return sorted(map(repr, value))
        case _:
            return getattr(value, "__name__", None) or repr(value)


def _resolve_globals(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the globals that `function` names, and the attributes that it names of this package's modules."""
    names = sorted(set(_iterate_names(function.__code__)))
    items = [(name, function.__globals__[name]) for name in names if name in function.__globals__]
    modules = [value for _, value in items if isinstance(value, ModuleType) and value.__name__.startswith("raremap.")]
    return items + [(name, vars(module)[name]) for module in modules for name in names if name in vars(module)]


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


class _PortableCodegen(JITCPUCodegen):
    def _get_host_cpu_name(self) -> str:
        return _PORTABLE_CPU_NAME

    def _get_host_cpu_features(self) -> str:
        return ""


class _PortableTarget(CPUTarget):
    """x86-64-v3 if the host supports it and Numba's environment variables select no processor. Otherwise the host."""

    @functools.cached_property
    def target_context(self) -> CPUContext:
        features = cpu_target.target_context.codegen().magic_tuple()[2]
        is_supported = {f"+{name}" for name in _PORTABLE_CPU_FEATURES.split()} <= set(features.split(","))
        if config.CPU_NAME is not None or config.CPU_FEATURES is not None or not is_supported:
            return cpu_target.target_context
        return cpu_target.target_context.subtarget(_internal_codegen=_PortableCodegen("raremap"))

    @property
    def typing_context(self) -> Any:
        return cpu_target.typing_context


_PORTABLE_TARGET = _PortableTarget("cpu")
