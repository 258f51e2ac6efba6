"""Benchmark of the first-token latency that `pi serve` adds, and of its memory with 200 concurrent streams."""

import asyncio
import json
import statistics
import subprocess
import time

from benchmarks.common import create_temporary_cli
from tests.plugins.gateway.serving import GatewayProcess, encode_chunk, install_gateway

STREAM_COUNT = 200
TOKEN_COUNT = 200
SAMPLE_COUNT = 300


class MockProvider:
    """Responds immediately. For the model `together`, it waits at `barrier` after each stream's first token."""

    def __init__(self):
        self.barrier = None

    async def handle_connection(self, reader, writer):
        try:
            while request_head := (await reader.readuntil(b"\r\n\r\n")).lower():
                content_length = int(request_head.partition(b"content-length:")[2].split()[0])
                uses_barrier = json.loads(await reader.readexactly(content_length))["model"] == "together"
                writer.write(
                    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
                )
                writer.write(encode_http_chunk(encode_chunk(content="token ")))
                if uses_barrier:
                    await self.barrier.wait()
                    for _ in range(TOKEN_COUNT - 1):
                        writer.write(encode_http_chunk(encode_chunk(content="token ")))
                        await asyncio.sleep(0.02)
                writer.write(encode_http_chunk(encode_chunk("stop") + b"data: [DONE]\n\n") + encode_http_chunk(b""))
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()


def encode_http_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


async def send_request(connection, model, history_length=0):
    """Return the milliseconds to the first token, and the token count, which is 0 for an incomplete stream."""
    reader, writer = connection
    turns = [
        {"role": role, "content": "word " * 100} for _ in range(history_length // 2) for role in ("user", "assistant")
    ]
    body = json.dumps({"model": model, "stream": True, "messages": [*turns, {"role": "user", "content": "Hi"}]})
    request_head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    start_time = time.perf_counter()
    writer.write(f"{request_head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    await reader.readuntil(b"token ")
    first_token_ms = (time.perf_counter() - start_time) * 1e3
    remaining_body = await reader.readuntil(b"\r\n0\r\n\r\n")
    return first_token_ms, 1 + remaining_body.count(b"token ") if b"[DONE]" in remaining_body else 0


def open_connection(port):
    return asyncio.open_connection("127.0.0.1", port, limit=2**22)


async def measure_first_token_overhead(provider_port, gateway_port, history_length):
    connections = [await open_connection(provider_port), await open_connection(gateway_port)]
    samples = [
        [(await send_request(connection, "p/m", history_length))[0] for connection in connections]
        for _ in range(SAMPLE_COUNT)
    ]
    for _, writer in connections:
        writer.close()
    overheads_ms = sorted(gateway_ms - direct_ms for direct_ms, gateway_ms in samples[10:])
    return statistics.median(overheads_ms), overheads_ms[len(overheads_ms) * 95 // 100]


async def measure_concurrent_streams(port, stream_count, pid):
    """Return the number of failed streams, and the peak resident megabytes of process `pid`."""

    async def run_stream():
        connection = await open_connection(port)
        try:
            async with asyncio.timeout(90):
                return (await send_request(connection, "p/together"))[1]
        finally:
            connection[1].close()

    streams = asyncio.gather(*(run_stream() for _ in range(stream_count)), return_exceptions=True)
    peak_mb = 0
    while not streams.done():
        rss_kb = await asyncio.to_thread(subprocess.check_output, ["ps", "-o", "rss=", "-p", str(pid)])
        peak_mb = max(peak_mb, int(rss_kb) / 1024)
        await asyncio.wait([streams], timeout=0.2)
    return sum(tokens != TOKEN_COUNT for tokens in streams.result()), peak_mb


async def main():
    provider = MockProvider()
    server = await asyncio.start_server(provider.handle_connection, "127.0.0.1", 0, backlog=2048)
    provider_port = server.sockets[0].getsockname()[1]
    with create_temporary_cli() as cli:
        install_gateway(
            cli,
            p={"baseUrl": f"http://127.0.0.1:{provider_port}", "api": "openai-completions", "models": [{"id": "m"}]},
        )
        gateway = GatewayProcess(cli)
        port = gateway.http.base_url.port
        for history_length, target in ((0, "target < 5"), (100, "no target"), (1000, "no target")):
            median, p95 = await measure_first_token_overhead(provider_port, port, history_length)
            print(f"first token, {history_length:4} earlier messages: adds {median:6.2f} ms (p95 {p95:.2f})   {target}")
        provider.barrier = asyncio.Barrier(STREAM_COUNT)
        start_time = time.perf_counter()
        failed_count, peak_mb = await measure_concurrent_streams(port, STREAM_COUNT, gateway.process.pid)
        duration_seconds = time.perf_counter() - start_time
        print(
            f"{STREAM_COUNT} streams of {TOKEN_COUNT} tokens, 50 per second: "
            f"{failed_count} failed, in {duration_seconds:.1f} s   target 0 failed"
        )
        print(f"peak memory of the gateway: {peak_mb:.0f} MB   target < 150")
        await asyncio.to_thread(gateway.stop)
    server.close()


if __name__ == "__main__":
    asyncio.run(main())
