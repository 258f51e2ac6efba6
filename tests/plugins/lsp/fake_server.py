"""A fake language server that reports an error for the word BAD. Its first argument selects the mode."""

import json
import os
import sys
import threading
import time

MODE, LOG_PATH = sys.argv[1:3]
texts = {}
delayed_reports = []


def log_event(event, detail=None):
    with open(LOG_PATH, "a") as file:
        print(json.dumps([event, detail]), file=file)


def send_message(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    sys.stdout.buffer.write(b"content-length: %d\r\nContent-Type: application/json\r\n\r\n%s" % (len(body), body))
    sys.stdout.buffer.flush()


def build_range(line, prefix):
    start = {"line": line, "character": len(prefix.encode("utf-16-le")) // 2}
    return {"start": start, "end": start}


def find_diagnostics(uri):
    lines = enumerate(texts[uri].split("\n"))
    return [
        {"range": build_range(index, line.partition("BAD")[0]), "message": "bad word"}
        for index, line in lines
        if "BAD" in line
    ]


def handle_change(uri, version, text):
    texts[uri] = text
    if "CRASH" in text:
        sys.exit("stack overflow")
    report = {"uri": uri, "diagnostics": find_diagnostics(uri)} | (
        {} if MODE == "unversioned" else {"version": version}
    )
    if "LATE" in text:
        delayed_reports.append(report)
    elif MODE not in ("silent", "pull"):
        for delayed_report in delayed_reports:
            send_message(method="textDocument/publishDiagnostics", params=delayed_report)
            time.sleep(0.3)
        if "SLOW" not in text:
            send_message(method="textDocument/publishDiagnostics", params=report)
        if MODE == "push":
            for delayed_report in delayed_reports:
                send_message(method="textDocument/publishDiagnostics", params=delayed_report)


def relay_messages(fifo_path):
    """Send each JSON line of the FIFO to the client, then a request whose reply shows that it was processed."""
    with open(os.open(fifo_path, os.O_RDWR)) as fifo:
        for line in fifo:
            message = json.loads(line)
            if message["method"] == "workspace/diagnostic/refresh":
                texts.update({uri: text.replace("INDEXED", "BAD") for uri, text in texts.items()})
            send_message(**message)
            send_message(id="barrier", method="workspace/workspaceFolders")


if "MESSAGE_FIFO" in os.environ:
    threading.Thread(target=relay_messages, args=[os.environ["MESSAGE_FIFO"]], daemon=True).start()
time.sleep(float(os.environ.get("STARTUP_SECONDS", 0)))
log_event("start", {"pid": os.getpid(), "argv": sys.argv[3:], "cwd": os.getcwd()})
if MODE == "starting":
    time.sleep(600)
is_indexing = True
while header := sys.stdin.buffer.readline():
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1]) + 2))
    method = message.get("method")
    params = message.get("params") or {}
    document = params.get("textDocument", {})
    reply_name = "barrier" if message.get("id") == "barrier" else "reply"
    log_event(method or reply_name, params or message.get("result") or message.get("error"))
    if method == "initialize":
        send_message(id=message["id"], result={"capabilities": {"diagnosticProvider": {}} if MODE == "pull" else {}})
    elif method == "initialized":
        send_message(
            id="a",
            method="workspace/configuration",
            params={"items": [{"section": section} for section in ("a.b", "a.c")]},
        )
        send_message(id="b", method="unknown/method")
    elif method in ("textDocument/didOpen", "textDocument/didChange"):
        handle_change(document["uri"], document["version"], params.get("contentChanges", [document])[0]["text"])
    elif method == "textDocument/diagnostic" and is_indexing:
        send_message(id=message["id"], error={"code": -32802, "message": "indexing"})
        is_indexing = False
    elif method == "textDocument/diagnostic":
        time.sleep(float(os.environ.get("PULL_SECONDS", 0)))
        send_message(id=message["id"], result={"kind": "full", "items": find_diagnostics(document["uri"])})
    elif method == "textDocument/definition":
        send_message(
            id=message["id"],
            result={"uri": document["uri"].replace("a.txt", "private.txt"), "range": build_range(0, "")},
        )
    elif method and "id" in message and MODE != "ignore_shutdown":
        send_message(id=message["id"], result=None)
if MODE == "ignore_shutdown":
    time.sleep(600)
