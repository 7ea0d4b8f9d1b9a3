"""The package as users install it: outside the checkout, with no environment activated."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from functools import partial

import pytest

from manygwas.kernels.compiled.library import FOLDER, usable
from outside import ROOT, absent


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def source(tmp_path):
    """A git repository of the working tree as it stands."""
    if not shutil.which("git") or not (ROOT / ".git").exists():
        absent("needs git and a git checkout")
    folder = tmp_path / "source"
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "test"]):
        run("git", *arguments, cwd=folder)
    return folder


def test_an_installed_copy_runs_its_example(tmp_path, source):
    # A new environment that borrows this one's libraries, but not its link to the checkout.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    libraries = next((tmp_path / "env").glob("lib/*/site-packages"))
    (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    flags = ("--quiet", "--no-deps", "--no-build-isolation")
    # pip installs from git by way of a wheel, so this tries both.
    # In place of compiling again, the checkout's library of that name, which holds its digest.
    copy = 'for target; do :; done; cp "$0/${target##*/}" "$target"'
    quickly = os.environ | {"CC": shlex.join(["sh", "-c", copy, str(FOLDER)])}
    origin = f"git+{source.as_uri()}"
    run(python, "-m", "pip", "wheel", *flags, origin, "--wheel-dir", tmp_path, env=quickly)
    [wheel] = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "manygwas/bundled/profiles/slurm-gpu/profile.yaml" in names
    for name in ("job/wrapper.py", "job/environment.yaml", "profiles/default/profile.yaml"):
        assert f"manygwas/bundled/workflow/{name}" in names
    assert not [name for name in names if "__pycache__" in name]
    run(python, "-m", "pip", "install", *flags, "--ignore-installed", wheel)
    shutil.rmtree(source)

    bare = {"env": {"PATH": "/usr/bin:/bin", "HOME": str(tmp_path)}}
    manygwas, folder = python.with_name("manygwas"), tmp_path / "my study"
    located = run(python, "-c", "import manygwas; print(manygwas.__file__)", cwd=tmp_path, **bare)
    assert located.startswith(str(libraries))
    kernels = "from manygwas.kernels.compiled.library import usable; print(*usable())"
    assert run(python, "-c", kernels, cwd=tmp_path, **bare).split() == list(usable())
    run(manygwas, "init", folder, "--example", **bare)
    shutil.rmtree(folder / "profiles/default")  # as in a project from before there was one
    assert "in 12 traits" in run(python, "-m", "snakemake", "--cores", "all", cwd=folder, **bare)
    assert "in 12 traits" in run(manygwas, "run", cwd=folder, **bare)
    check_upgrades(libraries / "manygwas", partial(run, manygwas, "run", "-n", cwd=folder, **bare))


def check_upgrades(package, dry_run):
    def planned():
        printed = dry_run()
        return set(re.findall(r"^(?:local)?(?:rule|checkpoint) (\w+):", printed, re.M)), printed

    def edit(name, old, new):
        (package / name).write_text((package / name).read_text().replace(old, new, 1))

    for path in package.rglob("*"):
        path.touch()
    edit("report/page.css", "{", "{ color: red;")
    rules, printed = planned()
    assert rules == {"write_report", "report_page", "results"}, printed
    edit("analyses/loci/steps.py", '",),\n    settings=', '", "LD is exact."),\n    settings=')
    rules, printed = planned()
    assert rules == {"find_loci", "loci_tables", "write_report", "report_page", "results"}
    assert "find_loci will run again: the method of find_loci has changed. LD is exact." in printed
