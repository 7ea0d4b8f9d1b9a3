"""A server on this machine that stands in for the GWAS Catalog, the Neale lab and OpenGWAS."""

import json
import threading
import uuid
from collections import Counter
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer


class Mirror:
    def __init__(self, root):
        self.root, self.address, self.token = root, "", "header.claims.signature-7f3a"
        self.faults = {}  # by path, what the next requests meet: a status, "cut" or "unsized"
        self.studies = {}  # OpenGWAS's table, by ID. Its files are ID/ID.vcf.gz.
        self.requests, self.authorised = Counter(), set()  # paths; those that came with a login
        root.mkdir(exist_ok=True)

    def publish(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_bytes(text if isinstance(text, bytes) else text.encode())


class Handler(SimpleHTTPRequestHandler):
    def __init__(self, mirror, *arguments):
        self.mirror = mirror
        super().__init__(*arguments, directory=mirror.root)

    def fault(self):
        self.mirror.requests[self.path] += 1
        self.mirror.authorised.update([self.path] * ("Authorization" in self.headers))
        return (self.mirror.faults.get(self.path) or [None]).pop(0)

    def do_GET(self):
        if self.path.startswith("/signed/"):
            self.path = "/" + self.path.split("/", 3)[3]
        if (fault := self.fault()) == "cut":
            with self.send_head() as stream:
                self.wfile.write(stream.read(1000))
        elif fault == "unsized":
            self.send_response(200)
            self.end_headers()
            self.wfile.write((self.mirror.root / self.path[1:]).read_bytes())
        elif fault:
            self.send_error(fault)
        else:
            super().do_GET()

    def do_POST(self):
        mirror, asked = (
            self.mirror,
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
        )
        fault = self.fault() or 401 * (self.headers["Authorization"] != f"Bearer {mirror.token}")
        known = [name for name in asked["id"] if name in mirror.studies]
        signed, endings = f"{mirror.address}/signed/{uuid.uuid4()}", (".vcf.gz.tbi", ".vcf.gz")
        replies = {
            "/api/gwasinfo": [mirror.studies[name] | {"id": name} for name in known],
            "/api/gwasinfo/files": {
                k: [f"{signed}/{k}/{k}{end}" for end in endings] for k in known
            },
        }
        self.send_response(fault or (200 if self.path in replies else 404))
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps({} if fault else replies.get(self.path)).encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(root):
    mirror = Mirror(root)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, mirror)) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,)).start()
        mirror.address = f"http://127.0.0.1:{running.server_port}"
        try:
            yield mirror
        finally:
            running.shutdown()
