"""A payment API in a process of its own. Its log is the truth about what was paid.

POST /pay pays, once for each `key` if one is given. POST /book and /unbook note other effects.
POST /find looks a `reference` up.
"""

import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


def checkpoint(folder, name):
    """Stop here for as long as a test holds this point. Only the first to arrive is stopped."""
    hold, reached = Path(folder, f"hold-{name}"), Path(folder, f"reached-{name}")
    if hold.exists() and not reached.exists():
        reached.touch()
        while hold.exists():
            time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    folder = Path()
    lock = threading.Lock()
    keys: set[str] = set()  # noqa: RUF012
    references: set[str] = set()  # noqa: RUF012

    def log_message(self, *_):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if self.path == "/pay":
            checkpoint(self.folder, "landing")
        with self.lock, (self.folder / "payments.log").open("a") as log:
            paid = self.path == "/pay" and asked["key"] not in self.keys
            if paid:
                self.keys.update(filter(None, [asked["key"]]))
                self.references.add(asked["reference"])
            elif self.path in ("/book", "/unbook"):
                self.references.add(asked["reference"])
            found = asked["reference"] in self.references
            log.write(json.dumps({**asked, "path": self.path, "paid": paid, "at": time.time()}) + "\n")
        if paid or "step" in asked:  # the money has moved, and the caller does not know yet
            time.sleep(asked["lag"])
        body = json.dumps({"found": found, "replayed": not paid}).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """Its clients are killed all the time."""


if __name__ == "__main__":
    Handler.folder = Path(sys.argv[1])
    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
