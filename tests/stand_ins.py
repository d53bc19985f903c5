"""A loopback server that answers as Gemini and as an OpenAI-compatible server do. The real SDKs talk to it."""

import contextlib
import json
import re
import threading
import time
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2

KEY = "AQ.not-a-real-key-0123456789"
DROP, HANG = "drop the connection", "never answer"
DRIP_HEADERS, DRIP_BODY = "send a header a byte at a time, for ever", "send the body a byte at a time, for ever"


def verdict(task, instructions, mark=None, flags=lambda candidate: (), matches=lambda answer: False):
    """A reply in the shape that the instructions sketch, with marks that depend on a candidate's text alone."""
    if "answers" in task:
        return {"matches": {name: matches(answer) for name, answer in task["answers"].items()}}
    if list(task) == ["question"]:  # It takes every question for a sum.
        numbers = re.findall(r"\d+", task["question"])
        total = sum(map(int, numbers))
        worked = {"reasoning": f"{' + '.join(numbers)} = {total}", "answer": str(total)}
        return worked if numbers else {"reasoning": "A short name is best.", "answer": "Teal"}
    if "candidates" not in task:
        return {"criteria": [f"Addresses: {task['question'][:30]}"]}
    sketch = re.findall(r"in this shape: (.*), where MARK", instructions)[-1]
    (shape,) = json.loads(re.sub(r"\b(MARK|FLAG|STEP|STEP_OR_NONE)\b", r'"\1"', sketch))["ratings"]
    ratings = []
    for candidate in task["candidates"]:
        given = mark(candidate) if mark else 1 + zlib.crc32(candidate["answer"].encode()) % 5
        rating = {name: dict.fromkeys(asked, given) for name, asked in shape.items() if isinstance(asked, dict)}
        rating |= {name: name in flags(candidate) for name, asked in shape.items() if asked == "FLAG"}
        rating |= {name: [] for name, asked in shape.items() if isinstance(asked, list)}
        rating |= {name: -1 for name, asked in shape.items() if asked == "STEP_OR_NONE"}
        ratings.append(rating | {"id": candidate["id"]})
    return {"ratings": ratings[::-1]}


def gemini_reply(text, finish="STOP", **extra):
    candidate = {"finishReason": finish} | ({"content": {"role": "model", "parts": [{"text": text}]}} if text else {})
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": 150, "thoughtsTokenCount": 50}
    return 200, {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "stand-in-1"} | extra


def gemini_error(code, status, message="", *details):
    typed = [{"@type": f"type.googleapis.com/google.rpc.{kind}", **fields} for kind, fields in details]
    return code, {"error": {"code": code, "status": status, "message": message} | ({"details": typed} if typed else {})}


def openai_reply(text, finish="stop"):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text}}
    return 200, {"model": "stand-in-1", "choices": [choice], "usage": {"prompt_tokens": 1000, "completion_tokens": 200}}


class StandIn(ThreadingHTTPServer):
    """Replies come from `script`, then from `fault()` if it gives one, and are otherwise good.

    An entry is (status, body[, headers]), DROP, HANG, a DRIP, or a function from the good verdict to a reply.
    `refuse(task)` is as `fault()`, for a reply that depends on the request. In a good verdict, a candidate
    gets `mark(candidate)` and the flags that `flags(candidate)` names, and an unsure answer `matches(answer)`.
    """

    request_queue_size = 128

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.fault, self.mark = deque(), [], lambda: None, None
        self.refuse, self.flags, self.matches = lambda task: None, lambda candidate: (), lambda answer: False
        self.latency = self.in_flight = self.most_in_flight = self.dripping = 0
        self.lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        if "messages" in body:
            (instructions, document), wrap = ((message["content"] for message in body["messages"]), openai_reply)
        else:
            instructions, document = (
                part["parts"][0]["text"] for part in (body["systemInstruction"], body["contents"][0])
            )
            wrap = gemini_reply
        task = json.loads(document)
        with server.lock:
            server.requests.append({"path": self.path, "headers": self.headers, "body": body, "task": task})
            reply = server.script.popleft() if server.script else server.fault() or server.refuse(task)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(3 if reply == HANG else server.latency)
        with server.lock:
            server.in_flight -= 1
        self._send(reply, lambda: verdict(task, instructions, server.mark, server.flags, server.matches), wrap)

    def _send(self, reply, good, wrap):
        if reply in (DROP, HANG):
            return
        if reply in (DRIP_HEADERS, DRIP_BODY):
            self._drip(reply)
            return
        status, content, *headers = reply(good()) if callable(reply) else reply or wrap(json.dumps(good()))
        payload = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in (
            {"content-type": "application/json", "content-length": len(payload)} | dict(*headers)
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    def _drip(self, kind):
        """Until the client hangs up."""
        with self.server.lock:
            self.server.dripping += 1
        with contextlib.suppress(OSError):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + (b"x-slow: " if kind == DRIP_HEADERS else b"\r\n"))
            while True:
                self.wfile.write(b"x" if kind == DRIP_HEADERS else b" ")
                time.sleep(0.02)
        with self.server.lock:
            self.server.dripping -= 1


class Tunnel(StandIn):
    """Passes requests on to the reward service at `target`, unless `fault()` or `refuse(body)` gives a reply."""

    def __init__(self, target):
        super().__init__(_TunnelHandler)
        self.client = httpx2.Client(base_url=target, timeout=120, trust_env=False)

    def server_close(self):
        super().server_close()
        self.client.close()


class _TunnelHandler(_Handler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("content-length", 0)))
        server.requests.append({"path": self.path, "body": body})
        if not (reply := server.fault() or server.refuse(body.decode())):
            response = server.client.request(self.command, self.path, content=body)
            reply = response.status_code, response.text
        self._send(reply, None, None)

    def do_GET(self):
        self.do_POST()
