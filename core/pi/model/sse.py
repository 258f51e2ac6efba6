"""An incremental parser of server-sent events."""

from pi.model.errors import ModelError

MAX_EVENT_BYTES = 64 * 2**20


class EventParser:
    """Extracts the `data` of each event. It drops names and ids, which every provider repeats in the data."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._data_lines: list[bytes] = []
        self._event_size = 0
        self._ends_with_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of the events that `chunk` completes. A chunk may end at any byte."""
        if not chunk:
            return []
        is_split_crlf = self._ends_with_carriage_return and chunk.startswith(b"\n")
        self._ends_with_carriage_return = chunk.endswith(b"\r")
        if is_split_crlf:
            chunk = chunk[1:]
        if b"\r" in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, partial_line = chunk.split(b"\n")
        if lines:
            lines[0] = (bytes(self._partial_line) + lines[0]).removeprefix(b"\xef\xbb\xbf")
            self._partial_line.clear()
        self._partial_line += partial_line
        events = []
        data_lines = self._data_lines
        for line in lines:
            if line.startswith(b"data:"):
                data_lines.append(line[5:].removeprefix(b" "))
            elif not line and data_lines:
                events.append(b"\n".join(data_lines))
                data_lines.clear()
        self._event_size = self._event_size + len(chunk) if data_lines and not events else 0
        if self._event_size + len(self._partial_line) > MAX_EVENT_BYTES:
            raise ModelError(f"The server sent an event of more than {MAX_EVENT_BYTES // 2**20} MB.", kind="fatal")
        return events

    def finish(self) -> list[bytes]:
        """Return the last event of a stream that ends without a blank line."""
        return self.feed(b"\n\n\n")
