"""A full-text index library for plugins, built on SQLite FTS5."""

from pi_fulltext.chunking import split_text
from pi_fulltext.database import Database, IndexDamaged
from pi_fulltext.index import Index, Match, Passage, Source
from pi_fulltext.query import excerpt

__all__ = ["Database", "Index", "IndexDamaged", "Match", "Passage", "Source", "excerpt", "split_text"]
