"""A small client for `pi --mode rpc`."""

import itertools
import json
import subprocess


class RpcClient:
    """Starts `pi --mode rpc` with `arguments` through `cli`, and exchanges JSON lines with it."""

    def __init__(self, cli, *arguments, **options):
        self.process = cli.start("--mode", "rpc", *arguments, stdin=subprocess.PIPE, **options)
        self.records = []
        self._unconsumed_records = []
        self._command_numbers = itertools.count()

    def write(self, line):
        """Write `line` to stdin: unchanged if it is `bytes`, otherwise as JSON."""
        self.process.stdin.write((line if isinstance(line, bytes) else json.dumps(line).encode()) + b"\n")
        self.process.stdin.flush()

    def send(self, type, **arguments):
        """Send the command `type` and return its id, without waiting for the response."""
        command_id = f"c{next(self._command_numbers)}"
        self.write({"id": command_id, "type": type, **arguments})
        return command_id

    def wait_for_record(self, type, **fields):
        """Wait for the first unconsumed record that matches `type` and `fields`, then consume and return it."""
        for index in itertools.count():
            if index == len(self._unconsumed_records):
                line = self.process.stdout.readline()
                assert line, self.process.stderr.read().decode()
                self.records.append(json.loads(line))
                self._unconsumed_records.append(self.records[-1])
            if ({"type": type} | fields).items() <= self._unconsumed_records[index].items():
                return self._unconsumed_records.pop(index)

    def call(self, type, **arguments):
        """Send the command `type`, assert that it succeeds, and return the `data` of its response."""
        response = self.wait_for_record("response", id=self.send(type, **arguments))
        assert response["success"], response
        return response.get("data")

    def expect_error(self, type, **arguments):
        """Send the command `type`, assert that it fails, and return the `error` of its response."""
        response = self.wait_for_record("response", id=self.send(type, **arguments))
        assert not response["success"], response
        return response["error"]

    def prompt(self, message, **arguments):
        """Send `message` as a prompt and wait for `agent_settled`."""
        self.call("prompt", message=message, **arguments)
        self.wait_for_record("agent_settled")

    def select_option(self, prefix):
        """Answer the next `select` request with the first option that starts with `prefix`. Return the request."""
        request = self.wait_for_record("extension_ui_request", method="select")
        value = next(option for option in request["options"] if option.startswith(prefix))
        self.write({"type": "extension_ui_response", "id": request["id"], "value": value})
        return request

    def close(self):
        """Close stdin, read the remaining records, and return the exit code."""
        self.process.stdin.close()
        self.records += map(json.loads, self.process.stdout)
        return self.process.wait(60)
