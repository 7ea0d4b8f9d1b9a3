"""Downloads from an FTP server on this machine."""

import socket
import threading
from socketserver import StreamRequestHandler, ThreadingTCPServer

import pytest

from manygwas.sumstats import downloads

CONTENT = bytes(range(256)) * 40
REPLIES = {"USER": "331 go on", "PASS": "230 in", "PWD": '257 "/"', "CWD": "250 done"}


@pytest.fixture
def ftp(monkeypatch):
    """The address of a file, a list of how many bytes the next transfers get, and the logins."""
    monkeypatch.setattr(downloads, "PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    cuts, users = [], set()

    class Handler(StreamRequestHandler):
        def say(self, line):
            self.wfile.write(line.encode() + b"\r\n")

        def handle(self):
            self.say("220 ready")
            with socket.create_server(("127.0.0.1", 0)) as data:
                high, low = divmod(data.getsockname()[1], 256)
                replies = REPLIES | {"PASV": f"227 at (127,0,0,1,{high},{low})"}
                for line in self.rfile:
                    verb, _, argument = line.decode().strip().partition(" ")
                    users.update([argument] * (verb == "USER"))
                    if verb == "RETR":
                        self.say(f"150 sending ({len(CONTENT)} bytes)")
                        with data.accept()[0] as stream:
                            stream.sendall(CONTENT[: cuts.pop(0) if cuts else None])
                    self.say(replies.get(verb, "200 done"))

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield f"ftp://127.0.0.1:{server.server_address[1]}/pub/a.gz", cuts, users
        server.shutdown()


def test_a_cut_transfer_is_repeated_and_never_kept(ftp, tmp_path):
    address, cuts, users = ftp
    cuts += [1000] * 5
    with pytest.raises(downloads.UnreachableError, match=r"in 3 attempts.*1,000 of 10,240 bytes"):
        downloads.fetch(address, tmp_path / "a", "a")
    assert not list(tmp_path.iterdir())
    downloads.fetch(address, tmp_path / "a", "a")
    assert (tmp_path / "a").read_bytes() == CONTENT
    assert users == {"anonymous"}
