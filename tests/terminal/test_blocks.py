"""Incremental splitting of streamed Markdown."""

from hypothesis import given
from hypothesis import strategies as st

from pi.frontends.terminal.blocks import MAX_TABLE_CHARACTERS, BlockSplitter

SAMPLE_LINES = ["", "text", "  indented", "- item", "1. item", "# head", "```py", "```", "~~~", "| a |", "word " * 900]


def stream_words(text, chunk_size):
    """Pass `text` to a splitter in chunks of `chunk_size` characters, and return the words that would be printed."""
    splitter = BlockSplitter()
    blocks = []
    for start in range(0, len(text), chunk_size):
        splitter.append_text(text[start : start + chunk_size])
        blocks += splitter.pop_finished_blocks()
        assert sum(map(len, splitter.pending_block.lines)) <= MAX_TABLE_CHARACTERS
    blocks += splitter.pop_finished_blocks(is_final=True)
    return [word for block in blocks for line in block.lines[block.context_line_count :] for word in line.split()]


def remove_fences(words):
    return [word for word in words if not word.startswith(("```", "~~~"))]


@given(st.lists(st.sampled_from(SAMPLE_LINES), max_size=30), st.integers(1, 5000))
def test_each_word_is_emitted_once_and_in_order_for_any_chunk_size(lines, chunk_size):
    text = "\n".join(lines)
    emitted_words = stream_words(text, max(chunk_size, len(text) // 200))
    assert remove_fences(emitted_words) == remove_fences(text.split())
