"""Calls the agent's tools and sub-agents from a script. Each call is a step of the run.

    tools.lookup(id=7)                          # its result, as text with a .json()
    tools["my-tool"].map([{"id": 1}, {"id": 2}])  # side by side, results in order
    agent("Check the totals", name="auditor")   # its output
    agent.map(["One", "Two"], name="auditor")

A script that has to wait long is ended, and later run again from its start with the answers that it
has had. So it must make the same calls in the same order each time.
"""

import json
import os
import sys
import threading

__all__ = ["agent", "tools", "ToolError"]

_REQUESTS_FD = 3
_lock = threading.Lock()
_streams = []


class ToolError(Exception):
    """A call was denied, was invalid or failed."""


class Result(str):
    def json(self):
        return json.loads(self)


def _exchange(calls):
    if os.environ.get("PERDURE_SCRIPT_PID") != str(os.getpid()):
        raise ToolError("Only the script's own process can make calls. To make several at once, use .map().")
    line = json.dumps(calls, allow_nan=False).encode() + b"\n"
    with _lock:
        if not _streams:
            _streams.extend(open(_REQUESTS_FD, mode, closefd=False) for mode in ("wb", "rb"))
        requests, replies = _streams
        requests.write(line)
        requests.flush()
        reply = json.loads(replies.readline())
    if "error" in reply:
        raise ToolError(reply["error"])
    return reply["results"]


def _call(name, each_arguments, value_of, return_errors):
    results = _exchange([{"name": name, "arguments": arguments} for arguments in each_arguments])
    sys.stderr.writelines(result["notice"] + "\n" for result in results if "notice" in result)
    values = [value_of(result) if result["ok"] else ToolError(result["text"]) for result in results]
    for value in values:
        if isinstance(value, ToolError) and not return_errors:
            raise value
    return values


class _Tool:
    def __init__(self, name):
        self._name = name

    def __call__(self, arguments=None, /, **named):
        return self.map([{**(arguments or {}), **named}])[0]

    def map(self, each_arguments, return_errors=False):
        return _call(self._name, each_arguments, lambda result: Result(result["text"]), return_errors)


class _Tools:
    def __getitem__(self, name):
        return _Tool(name)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return _Tool(name)


class _Agent:
    def __call__(self, task, name=None, output_schema=None, max_usd=None):
        return self.map([task], name, output_schema, max_usd)[0]

    def map(self, tasks, name=None, output_schema=None, max_usd=None, return_errors=False):
        given = {"agent": name, "output_schema": output_schema, "max_usd": max_usd}
        shared = {key: value for key, value in given.items() if value is not None}
        return _call("delegate", [{**shared, "task": task} for task in tasks], lambda result: result["output"], return_errors)


tools = _Tools()
agent = _Agent()
