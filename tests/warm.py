"""A stand-in for `python` that starts with the package and its libraries already imported.

Most of a small workflow's time goes in importing them, job after job. Each program is still a
process of its own, in its caller's process group, with its caller's streams, folder and variables.
The installed copy, and what each step imports, are tested on a plain Python.
"""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

LIBRARIES = (
    "numpy pandas pyarrow.compute pyarrow.csv pyarrow.parquet scipy.special torch jinja2 yaml "
    "matplotlib.figure matplotlib.backends.backend_agg matplotlib.backends.backend_svg "
    "snakemake.api snakemake.cli snakemake.notebook snakemake.script snakemake.workflow "
    "nbformat smart_open pgenlib pyarrow.dataset xopen manygwas.cli.run "
    "manygwas.pipeline.slurm.executor manygwas.report.page"
)
_started = []


def python():
    """The path of the stand-in. Its server ends with this process."""
    import atexit
    import shlex
    import subprocess
    import tempfile
    from pathlib import Path

    if not _started:
        folder = tempfile.TemporaryDirectory()
        atexit.register(folder.cleanup)
        program = Path(folder.name, "python")
        words = shlex.join([sys.executable, "-IS", __file__, str(program)])
        program.write_text(f'#!/bin/sh\nexec {words} "$@"\n')
        program.chmod(0o700)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        server = subprocess.Popen([sys.executable, "-P", __file__, program], **pipes)
        assert server.stdout.readline()
        _started.extend([str(program), server, folder])
    return _started[0]


def _ask(program, arguments):
    if arguments[0].startswith("-") and arguments[0] != "-m":
        os.execv(sys.executable, [sys.executable, *arguments])
    with socket.socket(socket.AF_UNIX) as link:
        link.connect(program + ".socket")
        socket.send_fds(link, [b"."], [0, 1, 2])
        request = [arguments, dict(os.environ), os.path.realpath("."), os.getpgrp()]
        link.sendall(json.dumps(request).encode() + b"\n")
        status = int(link.recv(16))
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)


def _serve(program):
    """Returns, with its arguments, in each process that is to run a program."""
    import atexit
    import gc
    import select

    gc.disable()
    _import_all()
    atexit._clear()  # the libraries' own
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(program + ".socket", family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while 0 not in select.select([server, 0], [], [])[0]:
            with server.accept()[0] as link:
                if not os.fork():
                    return _start(link)
    os._exit(0)


def _import_all():
    from importlib import import_module

    from manygwas.pipeline.registry import ANALYSES, STEPS

    functions = [step.run for step in STEPS.values()] + [one.chapter for one in ANALYSES]
    for name in [*LIBRARIES.split(), *filter(None, functions)]:
        import_module(name.partition(":")[0])
    import_module("snakemake.cli").get_argument_parser()  # which finds its plugins


def _start(link):
    import select

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    streams = socket.recv_fds(link, 1, 3)[1]
    with link.makefile() as text:
        arguments, variables, folder, group = json.loads(text.readline())
    if child := os.fork():
        for stream in streams:
            os.close(stream)
        if link in select.select([link, os.pidfd_open(child)], [], [])[0]:  # its caller is gone
            os.kill(child, signal.SIGKILL)
        with suppress(OSError):
            link.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os._exit(0)
    with suppress(PermissionError):  # a Slurm job is in another session
        os.setpgid(0, group)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    return arguments


def _run(program, arguments):
    import runpy
    from importlib.machinery import PathFinder

    sys.executable = program
    sys.path[:0] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    wanted = PathFinder.find_spec("manygwas")
    if wanted and wanted.origin != sys.modules["manygwas"].__file__:  # a test's own copy
        for name in [name for name in sys.modules if name.partition(".")[0] == "manygwas"]:
            del sys.modules[name]
    with suppress(ModuleNotFoundError):
        import sitecustomize  # noqa: F401
    if arguments[0] == "-m":
        sys.argv = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = arguments
        runpy.run_path(arguments[0], run_name="__main__")


def _end(status):
    """As Python does, but for taking the libraries apart."""
    import atexit
    import threading

    threading._shutdown()
    atexit._run_exitfuncs()
    if isinstance(status, str):
        print(status, file=sys.stderr)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1 if isinstance(status, str) else status or 0)


if __name__ == "__main__":
    if sys.argv[2:]:
        _ask(sys.argv[1], sys.argv[2:])
    given = sys.argv[1], _serve(sys.argv[1])
    try:
        _run(*given)
    except SystemExit as ending:
        _end(ending.code)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        _end(1)
    _end(0)
