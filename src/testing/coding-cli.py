#!/usr/bin/env python3
"""Stands in for Claude Code or Codex: asks the gateway's model, makes its calls, and repeats until it answers."""

import glob
import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

SERVED = "mcp__perdure"
# The gateway is on the sandbox's own loopback, and not behind its proxy.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def post(url, body):
    """Returns the reply's events, or its JSON as the only one."""
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    with OPENER.open(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        text = reply.read().decode()
    if text.startswith("{"):
        return [json.loads(text)]
    return [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data:")]


def call_served(url, call_id, name, arguments):
    params = {"name": name, "arguments": arguments, "_meta": {"callId": call_id}}
    result = post(url + "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})[-1]["result"]
    return result["content"][0]["text"], result.get("isError", False)


def run(argv, cwd=None):
    done = subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return done.stdout.decode(errors="replace"), done.returncode != 0


def write(file_path, content):
    Path(file_path).parent.mkdir(parents=True, exist_ok=True)
    Path(file_path).write_bytes(content.encode())
    return "Written.", False


def edit(file_path, old_string, new_string, replace_all=False):
    text = Path(file_path).read_bytes().decode()
    if old_string not in text or (text.count(old_string) > 1 and not replace_all):
        return "old_string is in the file %d times." % text.count(old_string), True
    return write(file_path, text.replace(old_string, new_string))


OWN = {
    "Bash": lambda command, **_: run(["bash", "-c", command]),
    "Read": lambda file_path, **_: (Path(file_path).read_text(errors="replace"), False),
    "Write": write,
    "Edit": edit,
    "Grep": lambda pattern, path=".", **_: (run(["grep", "-rlE", "-e", pattern, "--", path])[0], False),
    "Glob": lambda pattern, path=".", **_: ("\n".join(glob.glob(os.path.join(path, pattern), recursive=True)), False),
    "exec_command": lambda cmd, workdir=None, **_: run(["bash", "-c", cmd], workdir),
}


def call_own(name, arguments):
    try:
        return OWN[name](**arguments)
    except (KeyError, TypeError, OSError, UnicodeError) as error:
        return "%s failed: %r" % (name, error), True


def as_claude(task):
    url = os.environ["ANTHROPIC_BASE_URL"]
    names = [name for name in sys.argv[sys.argv.index("--tools") + 1].split(",") if name]
    tools = [{"name": name, "input_schema": {"type": "object"}} for name in names]
    messages = [{"role": "user", "content": task}]
    while True:
        blocks = []
        for event in post(url + "/v1/messages", {"messages": messages, "tools": tools}):
            if event["type"] == "content_block_start":
                blocks.append(event["content_block"])
            elif event["type"] == "content_block_delta":
                delta = event["delta"]
                blocks[-1].update({"text": delta["text"]} if "text" in delta else {"input": json.loads(delta["partial_json"])})
        results = []
        for call in [block for block in blocks if block["type"] == "tool_use"]:
            text, is_error = claude_call(url, call)
            results.append({"type": "tool_result", "tool_use_id": call["id"], "content": text, "is_error": is_error})
        if not results:
            return
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def claude_call(url, call):
    if call["name"].startswith(SERVED + "__"):
        return call_served(url, call["id"], call["name"][len(SERVED) + 2 :], call["input"])
    asking = {"tool_name": call["name"], "tool_use_id": call["id"], "tool_input": call["input"]}
    decision = post(url + "/pre-tool-use", asking)[0]["hookSpecificOutput"]
    if decision["permissionDecision"] != "allow":
        return decision["permissionDecisionReason"], True
    return call_own(call["name"], decision["updatedInput"])


def as_codex(task):
    url = re.search('base_url = "(.*)/v1"', Path(os.environ["CODEX_HOME"], "config.toml").read_text())[1]
    tools = [{"name": "exec_command", "parameters": {"type": "object"}}]
    items = [{"role": "user", "content": task}]
    while True:
        events = post(url + "/v1/responses", {"input": items, "tools": tools})
        reply = [event["item"] for event in events if event["type"] == "response.output_item.done"]
        calls = [item for item in reply if item["type"] == "function_call"]
        if not calls:
            return
        items += reply
        for call in calls:
            arguments = json.loads(call["arguments"])
            if call.get("namespace") == SERVED:
                text, _ = call_served(url, call["call_id"], call["name"], arguments)
            else:
                text, _ = call_own(call["name"], arguments)
            items.append({"type": "function_call_output", "call_id": call["call_id"], "output": text})


if sys.argv[1] != "--version":
    (as_codex if sys.argv[1] == "exec" else as_claude)(sys.stdin.buffer.read().decode())
