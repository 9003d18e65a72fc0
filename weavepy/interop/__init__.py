"""Other libraries' arrays, loop bodies and thread pools.

`register` tells the runtime and the compiler of them, by name. A library is never imported for
that, and the modules here that serve it are imported when it is first met.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

from weavepy.interop import pure_calls, torch_grad_mode
from weavepy.interop.imports import when_imported
from weavepy.runtime import forking
from weavepy.runtime.foreign import BodyCompiler, Library, arrays, bodies, libraries, watchers


def register(version: str) -> None:
    arrays.register("torch", ["Tensor", "Proxy"], _adapter_in("torch_tensors"))
    arrays.register("pandas", ["NDFrame", "Index", "ExtensionArray"], _adapter_in("pandas_objects"))
    arrays.register("dask", ["Array"], _adapter_in("dask_arrays"))
    arrays.register("xarray", ["AbstractArray", "NamedArray", "Dataset"], _refuse_xarray)

    bodies.register("numba", ["CPUDispatcher"], _numba_bodies)
    forking.hold_outermost("numba.core.compiler_lock", "global_compiler_lock")

    libraries.update(dict.fromkeys(("jax", "numba"), Library()))
    libraries["dask"] = Library(lazy=True)
    for package in ("jax.lax", "jax.nn", "jax.numpy", "jax.random", "jax.scipy"):
        for module in (package, package.replace(".", "._src.")):
            libraries[module] = Library(pure="* -fromfile -load -save*")
    libraries["jaxlib"] = libraries["jax._src.array"] = Library(pure="ArrayImpl.*")
    libraries["ml_dtypes"] = Library(pure="*")
    libraries["sklearn"] = Library(trusted=False)
    libraries.update(dict.fromkeys(("pandas", "xarray"), Library(pure=pure_calls.LABELLED)))
    libraries["torch"] = Library(pure=pure_calls.is_pure_in_torch)
    libraries.update({name: Library(pure=pure) for name, pure in pure_calls.TORCH.items()})

    torch_grad_mode.connect()
    when_imported("torch", lambda _: watchers.append(_watch_tensors))
    when_imported("torch._dynamo", _keep_dynamo_out)
    when_imported("numba.np.ufunc.workqueue", _guard_work_queue)
    when_imported("joblib", _serve_joblib)
    when_imported("threadpoolctl", functools.partial(_show_pool, version))


def _adapter_in(module: str) -> Callable[[Any, str], Any]:
    def adapter(value: Any, label: str) -> Any:
        from weavepy.compiler.loading import load

        return load(f"interop.{module}").adapter(value, label)

    return adapter


def _watch_tensors(*details: Any) -> Any:
    from weavepy.compiler.loading import load

    return load("interop.torch_lines").watched(*details)


def _refuse_xarray(value: Any, label: str) -> NoReturn:
    raise TypeError(
        f"`{label}` is an xarray {type(value).__name__}, which broadcasts by name. Call the fused "
        "function through xarray.apply_ufunc."
    )


@functools.cache
def _numba_bodies() -> BodyCompiler:
    from weavepy.interop import numba_bodies

    return numba_bodies


def _guard_work_queue(layer: Any) -> None:
    from weavepy.interop import numba_bodies, numba_sharing

    if numba_bodies.is_tested():
        numba_sharing.guard_work_queue(layer)


def _keep_dynamo_out(dynamo: Any) -> None:
    from weavepy.interop import torch_compile

    torch_compile.keep_out(dynamo)


def _serve_joblib(joblib: Any) -> None:
    from weavepy.interop import joblib_backend

    joblib.register_parallel_backend("weavepy", joblib_backend.Backend)


def _show_pool(version: str, threadpoolctl: Any) -> None:
    from weavepy.interop import threadpoolctl_support

    threadpoolctl_support.register(threadpoolctl, version)
