import os
import subprocess
import sys

from manygwas.system.locks import is_alive, this_process


def test_a_process_is_alive_until_it_ends_and_its_number_alone_is_not_enough(tmp_path):
    code = (
        "from manygwas.system.locks import this_process; print(this_process(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], text=True, **pipes) as child:
        process = child.stdout.readline()
        assert is_alive(process, tmp_path) and is_alive(this_process(), tmp_path)
        assert not is_alive(process.replace(f" {child.pid} ", f" {os.getpid()} "), tmp_path)
        child.kill()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # it stays a zombie
        assert not is_alive(process, tmp_path)
    assert not is_alive(process, tmp_path)
