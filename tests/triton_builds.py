"""Building the Triton kernels for a GPU that is not here, just as their launches would.

Launches are recorded in the interpreter, and built by this file as a script, without it.
"""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import triton


@contextmanager
def recorded():
    """Gives the builds that the launches within need. They run with the tiles of a GPU."""
    from triton.runtime.interpreter import InterpretedFunction

    builds, real = {}, InterpretedFunction.run

    def run(kernel, *arguments, grid, warmup, **constants):
        names = kernel.fn.__code__.co_varnames
        free = kernel.kwargs.get("do_not_specialize") or ()
        kinds = tuple(
            None if name in free else _kind(one)
            for name, one in zip(names, arguments, strict=False)
        )
        given = [str(one.dtype) if hasattr(one, "dtype") else one for one in arguments]
        where = kernel.fn.__module__, kernel.fn.__name__
        builds[where, kinds, tuple(constants.items())] = where, given, constants
        return real(kernel, *arguments, grid=grid, warmup=warmup, **constants)

    with (
        mock.patch.object(InterpretedFunction, "run", run),
        mock.patch("manygwas.kernels.fused.launch.INTERPRETED", False),
    ):
        yield builds


def _kind(argument):
    """What Triton makes a separate build for."""
    if hasattr(argument, "dtype"):
        assert argument.is_contiguous() and argument.data_ptr() % 16 == 0
        return str(argument.dtype)
    return "float" if isinstance(argument, float) else (argument == 1, argument % 16 == 0)


def built(builds, capabilities):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as environment["TRITON_CACHE_DIR"]:
        given = pickle.dumps((list(builds.values()), capabilities))
        return json.loads(
            subprocess.check_output([sys.executable, __file__], input=given, env=environment)
        )


def _build(launch, capability):
    from triton.backends.compiler import GPUTarget
    from triton.runtime.jit import MockTensor

    (module, name), arguments, constants = launch
    driver = SimpleNamespace(
        get_current_device=lambda: capability,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
    )
    triton.runtime.driver.set_active(driver)
    arguments = [MockTensor(one) if isinstance(one, str) else one for one in arguments]
    kernel = getattr(import_module(module), name).run(
        *arguments, grid=None, warmup=True, **constants
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name], text=True
        )
    return {
        "kernel": name,
        "capability": capability,
        "constants": constants,
        "spilled": sum(map(int, re.findall(r"(?:STACK|LOCAL):(\d+)", usage))),
        "shared": kernel.metadata.shared,
        "instructions": sorted(
            set(re.findall(r"^\s*([a-z][\w.]*\.\w+)\s", kernel.asm["ptx"], re.M))
        ),
    }


if __name__ == "__main__":
    launches, capabilities = pickle.load(sys.stdin.buffer)
    print(json.dumps([_build(one, capability) for one in launches for capability in capabilities]))
