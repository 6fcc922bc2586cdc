"""A stand-in for a language model behind an OpenAI-compatible endpoint, on loopback."""

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def stand_in_writer(seconds: float = 0) -> Iterator[tuple[str, list]]:
    """Yield the address and the requests so far. It answers CN until told the label, and always invents a number."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            requests.append(messages := json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
            told = re.search(r"clinicians' diagnosis is (\w+)", messages[-1]["content"])
            found = re.search(r"MMSE of \d+|$", messages[0]["content"])[0] or "No score"
            text = f"Reasoning: {found} was found. FAQ of 99 was found.\nDiagnosis: {told[1] if told else 'CN'}"
            time.sleep(seconds)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": f"{text}\nConfidence: Low"}}]}).encode())

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()
