"""Encoders of a scripted `Reply` in each wire format. `test_sdks.py` verifies them with the vendors' SDKs."""

import base64
import json

from pi.testing.server import encode_event_stream

# The token counts that every reply reports.
INPUT_TOKENS = 40
CACHED_TOKENS = 60
OUTPUT_TOKENS = 10


def encode_sse(events, include_names=True):
    template = "event: {name}\ndata: {data}\n\n" if include_names else "data: {data}\n\n"
    return "".join(template.format(name=event.get("type"), data=json.dumps(event)) for event in events).encode()


def build_signature(turn):
    return base64.b64encode(f"signed-{turn}".encode()).decode()


def _split_arguments(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [text[offset : offset + 16] for offset in range(0, len(text), 16)]


def build_completions_stream(reply, turn=0):
    cached_fields = f'"prompt_tokens_details": {{"cached_tokens": {CACHED_TOKENS}}}, "completion_tokens"'
    return encode_event_stream(reply, turn).replace(b'"completion_tokens"', cached_fields.encode())


def _build_response_items(reply, turn):
    """Yield the initial state, the delta events and the completed state of each output item."""
    if reply.thinking:
        item = {"type": "reasoning", "id": f"rs_{turn}", "summary": []}
        part = {"type": "summary_text", "text": ""}
        item_events = [
            {"type": "response.reasoning_summary_part.added", "summary_index": 0, "part": part},
            {"type": "response.reasoning_summary_text.delta", "summary_index": 0, "delta": reply.thinking},
        ]
        yield (
            item,
            item_events,
            item | {"summary": [part | {"text": reply.thinking}], "encrypted_content": build_signature(turn)},
        )
    if reply.deltas:
        item = {"type": "message", "id": f"msg_{turn}", "role": "assistant", "status": "in_progress", "content": []}
        part = {"type": "output_text", "text": "", "annotations": []}
        item_events = [{"type": "response.content_part.added", "content_index": 0, "part": part}]
        delta = {"type": "response.output_text.delta", "content_index": 0, "logprobs": []}
        item_events += [delta | {"delta": text} for text in reply.deltas]
        completed_fields = {
            "status": "completed",
            "phase": "commentary",
            "content": [part | {"text": "".join(reply.deltas)}],
        }
        yield item, item_events, item | completed_fields
    for index, (name, arguments) in enumerate(reply.calls):
        ids = {"id": f"fc_{turn}_{index}{'f' * 40}", "call_id": f"call_{turn}_{index}"}
        item = {"type": "function_call", **ids, "name": name, "arguments": ""}
        item_events = [
            {"type": "response.function_call_arguments.delta", "delta": text} for text in _split_arguments(arguments)
        ]
        yield item, item_events, item | {"arguments": "".join(_split_arguments(arguments)), "status": "completed"}


def build_responses_stream(reply, turn=0, items=None, **final_fields):
    metadata = {"id": f"resp_{turn}", "object": "response", "created_at": 1, "model": "m", "output": [], "tools": []}
    metadata |= {"parallel_tool_calls": True, "tool_choice": "auto", "status": "in_progress"}
    events = [{"type": "response.created", "response": metadata}]
    output = []
    for index, (initial_item, item_events, completed_item) in enumerate(
        _build_response_items(reply, turn) if items is None else items
    ):
        events.append({"type": "response.output_item.added", "output_index": index, "item": initial_item})
        events += [event | {"output_index": index, "item_id": initial_item["id"]} for event in item_events]
        events.append({"type": "response.output_item.done", "output_index": index, "item": completed_item})
        output.append(completed_item)
    prompt_tokens = reply.input_tokens or INPUT_TOKENS + CACHED_TOKENS
    usage = {
        "input_tokens": prompt_tokens,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": prompt_tokens + OUTPUT_TOKENS,
    }
    usage |= {"input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0}}
    final_response = metadata | {"output": output, "usage": usage | {"output_tokens_details": {"reasoning_tokens": 4}}}
    if reply.ending == "length":
        final_response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        events.append({"type": "response.incomplete", "response": final_response | final_fields})
    elif reply.ending == "normal":
        events.append(
            {"type": "response.completed", "response": final_response | {"status": "completed"} | final_fields}
        )
    return encode_sse(event | {"sequence_number": sequence_number} for sequence_number, event in enumerate(events))


def build_messages_stream(reply, turn=0, reason=None, **token_counts):
    blocks = []
    if reply.thinking:
        deltas = [{"type": "thinking_delta", "thinking": reply.thinking}]
        deltas += [{"type": "signature_delta", "signature": build_signature(turn)}]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": f"hidden-{turn}"}, []))
    if reply.deltas:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in reply.deltas]))
    for index, (name, arguments) in enumerate(reply.calls):
        deltas = [{"type": "input_json_delta", "partial_json": text} for text in ["", *_split_arguments(arguments)]]
        blocks.append(({"type": "tool_use", "id": f"toolu_{turn}_{index}", "name": name, "input": {}}, deltas))
    usage = {
        "input_tokens": INPUT_TOKENS,
        "cache_read_input_tokens": CACHED_TOKENS,
        "cache_creation_input_tokens": 0,
    } | token_counts
    metadata = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "m", "content": []}
    events = [
        {"type": "message_start", "message": metadata | {"usage": usage | {"output_tokens": 1}}},
        {"type": "ping"},
    ]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    if reason is None and reply.ending == "length":
        reason = "max_tokens"
    elif reason is None:
        reason = "tool_use" if reply.calls else "end_turn"
    events.append(
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
    )
    return encode_sse(events if reply.ending == "cut" else [*events, {"type": "message_stop"}])


def build_gemini_stream(reply, turn=0, reason=None):
    parts = [{"text": reply.thinking, "thought": True}] if reply.thinking else []
    parts += [{"text": text} for text in reply.deltas]
    signature_field = {"thoughtSignature": build_signature(turn)}
    for index, (name, arguments) in enumerate(reply.calls):
        parts.append({"functionCall": {"name": name, "args": arguments}} | ({} if index else signature_field))
    usage = {"promptTokenCount": INPUT_TOKENS + CACHED_TOKENS}

    def build_chunk(part, token_counts=usage, **candidate):
        content = {"content": {"role": "model", "parts": [part]}}
        return {"candidates": [content | candidate], "usageMetadata": token_counts, "responseId": f"r{turn}"}

    chunks = [build_chunk(part) for part in parts]
    if reply.ending != "cut":
        token_counts = {
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS - 4,
            "thoughtsTokenCount": 4,
        }
        last_part = {"text": ""} | (signature_field if reply.thinking and not reply.calls else {})
        reason = reason or ("MAX_TOKENS" if reply.ending == "length" else "STOP")
        chunks.append(build_chunk(last_part, usage | token_counts, finishReason=reason))
    return encode_sse(chunks, include_names=False)


STREAM_BUILDERS = {
    "openai-completions": build_completions_stream,
    "openai-responses": build_responses_stream,
    "anthropic-messages": build_messages_stream,
    "google-generative-ai": build_gemini_stream,
    "openai-codex-responses": build_responses_stream,
}
