"""A loopback server that answers as Gemini and as an OpenAI-compatible server do. The real SDKs talk to it."""

import json
import threading
import time
import zlib
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.judge.request import ANSWER_CRITERIA, REASONING_CRITERIA

KEY = "AQ.not-a-real-key-0123456789"
DROP, HANG = "drop the connection", "never answer"


def verdict(task, instructions, mark=None):
    """Marks that depend on a candidate's text alone."""
    if "answers" in task:
        return {"matches": dict.fromkeys(task["answers"], False)}
    if "candidates" not in task:
        return {"criteria": [f"Addresses: {task['question'][:30]}"]}
    ratings = []
    for candidate in task["candidates"]:
        given = mark(candidate) if mark else 1 + zlib.crc32(candidate["answer"].encode()) % 5
        rating = {"id": candidate["id"], "reasoning": dict.fromkeys(REASONING_CRITERIA, given)}
        if "answer_key" not in task:
            rating["answer"] = dict.fromkeys(ANSWER_CRITERIA, given)
        if '"carried"' in instructions:
            rating |= {"corrections": [], "carried": []}
        ratings.append(rating)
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

    An entry is (status, body[, headers]), DROP, HANG, or a function from the good verdict to one of those.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script, self.requests, self.fault, self.mark = deque(), [], lambda: None, None
        self.latency = self.in_flight = self.most_in_flight = 0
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
            reply = server.script.popleft() if server.script else server.fault()
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(3 if reply == HANG else server.latency)
        with server.lock:
            server.in_flight -= 1
        if reply in (DROP, HANG):
            return
        good = verdict(task, instructions, server.mark)
        status, content, *headers = reply(good) if callable(reply) else reply or wrap(json.dumps(good))
        payload = (content if isinstance(content, str) else json.dumps(content)).encode()
        self.send_response(status)
        for name, value in (
            {"content-type": "application/json", "content-length": len(payload)} | dict(*headers)
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)
