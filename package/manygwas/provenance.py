"""What computed a result."""

import hashlib
import platform
import resource
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

import manygwas

LIBRARIES = ("numpy", "pandas", "pgenlib", "pyarrow", "pydantic", "snakemake", "torch")


@cache
def code_digest() -> str:
    """Snakemake does not notice when the package changes, so rules take this as a parameter."""
    package, digest = Path(manygwas.__file__).parent, hashlib.sha256()
    for path in sorted(package.rglob("*.*")):
        is_source = path.suffix in (".py", ".c", ".h", ".js", ".css", ".html")
        if is_source and path.relative_to(package).parts[0] != "bundled":
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def versions() -> dict[str, str]:
    found = {"manygwas": manygwas.__version__, "code": code_digest()}
    found["python"] = platform.python_version()
    for library in LIBRARIES:
        try:
            found[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            continue
    return found


def peak_memory_mb() -> int:
    """Of this process. Snakemake's own figure is sampled, so it misses short peaks."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // (2**20 if sys.platform == "darwin" else 2**10)
