"""A server on loopback that behaves as each test tells it to. It counts a token for each word."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

PROBE = "Say hello."


def query(body):
    return body["messages"][-1]["content"]


def size(messages):
    return sum(len(message["content"].split()) for message in messages)


def label(body):
    """The right answer: rows say "good" or "bad"."""
    return "Hello!" if PROBE in query(body) else "positive" if "good" in query(body) else "negative"


def said(body, content, finish="stop", written=1, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    usage = {"prompt_tokens": size(body["messages"]), "completion_tokens": written}
    return 200, {"model": body["model"], "choices": [choice], "usage": usage}, {}


def error(status, message, code=None, **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return status, {"error": {"message": message, "code": code}}, headers


def plain(body):
    return said(body, label(body))


def for_rows(behave):
    """Probes get a plain answer."""
    return lambda body: plain(body) if PROBE in query(body) else behave(body)


class Mock(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.behave, self.requests = plain, []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/v1"

    @property
    def rows(self):
        """The requests that are no probes."""
        return [one for one in self.requests if PROBE not in query(one.body)]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        request = SimpleNamespace(body=body, headers=self.headers, at=time.monotonic(), reply={})
        self.server.requests.append(request)
        status, request.reply, headers = self.server.behave(body)
        self.send(status, request.reply, headers)

    def do_GET(self):
        self.send(200, {"data": [{"id": "big"}]}, {})

    def send(self, status, reply, headers):
        content = json.dumps(reply).encode()
        with suppress(ConnectionError):
            self.send_response(status)
            headers = {
                "content-type": "application/json",
                "content-length": len(content),
                **headers,
            }
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving():
    with Mock() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
