"""Compiles the C kernels while the package is built. Where that fails, the package still works."""

import runpy
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

KERNELS = "manygwas/kernels/compiled"


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = str(Path(self.root, "package", KERNELS, "library.py"))
        if version == "editable":
            runpy.run_path(script, run_name="__main__")
            return
        self.scratch = tempfile.TemporaryDirectory()
        for path in runpy.run_path(script)["build_all"](Path(self.scratch.name)):
            build_data["force_include"][str(path)] = f"{KERNELS}/{path.name}"
            # They are loaded through ctypes, so they suit every version of Python.
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
