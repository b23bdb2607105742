"""A scripted server for the chat protocol, on loopback. It tests the client, and is no model."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-7Qm2/Zx9+Lr4Vb8Nc1Hd6Jf3"


def holds_key(text):
    return any(KEY[i : i + 8] in text for i in range(len(KEY) - 7))


def answer(body, status=200, **headers):
    def send(handler):
        content = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
        handler.send_response(status)
        for name, value in ({"Content_Length": len(content)} | headers).items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(content)

    return send


def reply(content, finish="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return answer({"choices": [{"index": 0, "message": message, "finish_reason": finish}]})


def failure(status, message="no", **headers):
    return answer({"error": {"message": message}}, status, **headers)


def events(pieces, finish="stop", newline="\n"):
    """The text of a stream. With no `finish`, it just stops."""
    choices = [{"delta": {"role": "assistant", "content": None, "reasoning_content": "Hmm."}}]
    choices += [{"delta": {"content": piece}, "finish_reason": None} for piece in pieces]
    choices += [{"delta": {}, "finish_reason": finish}] if finish else []
    lines = [": still here", *(f"data: {json.dumps({'choices': [one]}, ensure_ascii=False)}" for one in choices)]
    lines += ['data: {"choices": [], "usage": {}}', "data: [DONE]"] if finish else []
    return "".join(line + newline * 2 for line in lines)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        self.server.requests.append(self)
        with suppress(ConnectionError):
            self.server.script[min(len(self.server.requests), len(self.server.script)) - 1](self)

    do_GET = do_POST

    def log_message(self, *_):
        pass


@contextmanager
def serving(*script):
    """Answers each request with the next step of `script`, and with the last from then on."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.script, server.requests, server.closing = script, [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
