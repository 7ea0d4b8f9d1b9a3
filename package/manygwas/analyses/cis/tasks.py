"""The cis steps, and what each depends on. The Snakefile loads this, so it stays light."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from manygwas.analyses.cis.config import Cis
from manygwas.analysis import Analysis
from manygwas.config import Config
from manygwas.errors import InputError
from manygwas.genotypes.files import require_file
from manygwas.layout import Layout
from manygwas.system.files import fingerprint

NAME, STEPS = "cis", ("plan", "windows", "bslmm", "merge")


class CisTasks(Analysis):
    def __init__(self, config: Config, scan: Mapping[str, Any]) -> None:
        """`scan` has the settings of the scan's stages."""
        given, variants = settings_of(config), config.variants
        files = {"cis.positions": given.positions, "cis.elastic_net.folds": given.elastic_net.folds}
        files |= {"variants.extract": variants.extract, "variants.exclude": variants.exclude}
        paths = {key: path for key, path in files.items() if path}
        for key, path in paths.items():
            require_file(path, key)
        self.runs_bslmm = "bslmm" in given.features and not given.bslmm.elsewhere
        self.on_gpu = "elastic_net" in given.features and given.elastic_net.device == "cuda"
        seen = {key: [path, fingerprint(Path(path))] for key, path in paths.items()}
        settings = given.model_dump(exclude={"bslmm": {"program", "elsewhere"}})
        steps: dict[str, Any] = dict.fromkeys(
            STEPS, (scan["prepare"], seen, variants.min_info, settings)
        )
        steps["bslmm"] = steps["merge"] = [steps["plan"], given.bslmm.program]
        super().__init__(NAME, Layout(Path(config.output)), steps, paths.values())
        self._settings = given

    def require_programs(self) -> None:
        if self.runs_bslmm and not Path(self.stamp("merge")).exists():
            require_gemma(self._settings)


def settings_of(config: Config) -> Cis:
    assert config.cis is not None
    return config.cis


def require_gemma(settings: Cis) -> str:
    if not (found := shutil.which(settings.bslmm.program)):
        raise InputError(
            f"cis.features has bslmm, but the program {settings.bslmm.program} is not installed. "
            "Install GEMMA (apt install gemma), give its path as cis.bslmm.program, or set "
            "cis.bslmm.elsewhere to run it on another machine."
        )
    return str(Path(found).absolute())
