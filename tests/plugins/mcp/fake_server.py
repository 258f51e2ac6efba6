"""A stdio MCP server that simulates faults. The first argument selects the mode, and `$LOG` is its log file."""

import json
import os
import subprocess
import sys
import time

MODE = sys.argv[1]
INPUT_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL_NAMES = ["echo", "die", "hang", "slow", "big", "grow", "environment", "dotted.name", "delete_all"]
if MODE == "many":
    TOOL_NAMES = [f"{'long_' * 20}{index}" for index in range(250)] + [
        f"tool{separator}{index}" for index in range(125) for separator in "._"
    ]
if MODE == "codegraph":
    TOOL_NAMES = ["codegraph_explore", "codegraph_status"]
    INPUT_SCHEMA = {"type": "object", "properties": {"query": {}, "projectPath": {}}, "required": ["query"]}
    if not os.path.isdir(".codegraph"):
        INPUT_SCHEMA["required"].append("projectPath")


def log_event(event):
    with open(os.environ["LOG"], "a") as file:
        print(event, file=file)


def send_message(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call_tool(name, args, progress_token):
    log_event(f"call {name}")
    if name == "die":
        sys.exit("out of memory")
    if name == "hang":
        return None
    for step in range(8 if name == "slow" else 0):
        time.sleep(args["seconds"] / 8)
        send_message(
            method="notifications/progress", params={"progressToken": progress_token, "progress": step + 1, "total": 8}
        )
    if name == "grow":
        TOOL_NAMES.append("grown")
        send_message(method="notifications/tools/list_changed")
    process_info = {"env": dict(os.environ), "argv": sys.argv[2:], "cwd": os.getcwd()}
    text = {"big": "line\n" * 20_000, "environment": json.dumps(process_info)}.get(name, f"{name} {json.dumps(args)}")
    return {"content": [{"type": "text", "text": (args or {}).get("answer", text)}]}


def handle_request(method, params):
    if method == "initialize":
        server_info = {"name": "fake", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server_info}
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        start = int(params.get("cursor", 0))
        page = [
            {"name": name, "description": f"Does {name}.", "inputSchema": INPUT_SCHEMA}
            for name in TOOL_NAMES[start:][:40]
        ]
        return {"tools": page} | ({"nextCursor": str(start + 40)} if TOOL_NAMES[start + 40 :] else {})
    return call_tool(params["name"], params.get("arguments"), params["_meta"]["progressToken"])


log_event(f"start {os.getpid()}")
print("a banner that is not JSON", flush=True)
if MODE == "unresponsive":
    print("waiting for a licence", file=sys.stderr, flush=True)
    time.sleep(600)
if MODE == "wrapper":
    log_event(f"start {subprocess.Popen(['sleep', '600']).pid}")
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        log_event(request["method"])
    elif MODE == "stateless" and request["method"] == "initialize":
        send_message(id=request["id"], error={"code": -32601, "message": "No such method"})
    elif result := handle_request(request["method"], request.get("params") or {}):
        stateless_fields = (
            {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if MODE == "stateless" else {}
        )
        send_message(id=request["id"], result=result | stateless_fields)
if MODE == "wrapper":
    time.sleep(600)
