"""Storage and ranked search of passages, grouped by source."""

import contextlib
import hashlib
import re
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pi_fulltext.query import MAX_TERMS, Term, normalize_for_index, parse_query, quote_phrase, sanitize_text

MAX_CANDIDATES = 2000
"""The number of newest matches that are ranked. It bounds the cost of a query for a common word."""
_RANK_FUSION_CONSTANT = 60  # the standard constant of reciprocal rank fusion

# Without `M*`, a vowel sign would end a word, and Hindi words with the same consonants would be equal.
SCHEMA = """
CREATE TABLE sources (name TEXT PRIMARY KEY, stamp TEXT, updated REAL, passages INTEGER, bytes INTEGER);
CREATE TABLE passages (id INTEGER PRIMARY KEY, source TEXT, tags TEXT, note TEXT, title TEXT, text TEXT);
CREATE INDEX passages_by_source ON passages (source);
CREATE VIRTUAL TABLE words USING fts5(
    tags, title, text, content='', tokenize="porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
);
CREATE VIRTUAL TABLE trigrams USING fts5(tags, title, text, content='', tokenize='trigram');
"""


class Passage(NamedTuple):
    """A unit of text to index."""

    text: str
    title: str = ""
    """Also searched, with a higher weight than `text`."""
    note: str = ""
    """Stored with the passage, but not searched."""
    tags: Sequence[str] = ()
    """The values that the `tags` argument of `Index.search` can filter by."""


class Match(NamedTuple):
    """A passage that matches a query, with the name of its source."""

    source: str
    text: str
    title: str
    note: str


class Source(NamedTuple):
    """The metadata of a named group of passages."""

    name: str
    stamp: str
    """An opaque value that the caller uses to detect changes."""
    updated_at: float
    passage_count: int
    byte_count: int


class Index:
    """An open index, which `Database.run` provides. It stores text unchanged, so mask secrets first."""

    def __init__(self, connection: sqlite3.Connection, substrings: bool) -> None:
        self._execute = connection.execute
        self._connection = connection
        self._tables = ("words", "trigrams") if substrings else ("words",)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Hold the write lock and apply all changes in the block atomically. `put` and `remove` are each atomic."""
        if self._connection.in_transaction:
            yield
        else:
            self._execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def check(self) -> None:
        """Run SQLite's integrity check, so that `Database.run` raises `IndexDamaged` if the file is corrupt."""
        if (check_result := self._execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(check_result)

    def sources(self) -> list[Source]:
        """Return all sources, most recently updated first."""
        return [Source(*row) for row in self._execute("SELECT * FROM sources ORDER BY updated DESC")]

    def source(self, name: str) -> Source | None:
        """Return the source `name`, or None if it is not indexed."""
        row = self._execute("SELECT * FROM sources WHERE name = ?", [sanitize_text(name)]).fetchone()
        return Source(*row) if row else None

    def put(self, name: str, passages: Iterable[Passage], *, stamp: str = "", append: bool = False) -> Source:
        """Replace the passages of the source `name`, or with `append` add to them. Return its metadata."""
        name = sanitize_text(name)
        with self.transaction():
            if not append:
                self.remove(name)
            previous_source = self.source(name)
            passage_count = previous_source.passage_count if previous_source else 0
            byte_count = previous_source.byte_count if previous_source else 0
            for passage in passages:
                note, title, text = map(sanitize_text, (passage.note, passage.title, passage.text))
                tags = " ".join(map(_encode_tag, passage.tags))
                cursor = self._execute(
                    "INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?)", (name, tags, note, title, text)
                )
                self._update_search_tables(None, cursor.lastrowid, tags, title, text)
                passage_count += 1
                byte_count += len(text.encode())
            source = Source(name, stamp, time.time(), passage_count, byte_count)
            self._execute("INSERT OR REPLACE INTO sources VALUES (?, ?, ?, ?, ?)", source)
        return source

    def remove(self, name: str) -> None:
        """Remove the source `name` and its passages, if it exists."""
        name = sanitize_text(name)
        with self.transaction():
            for row in self._execute("SELECT id, tags, title, text FROM passages WHERE source = ?", [name]):
                self._update_search_tables("delete", *row)
            self._execute("DELETE FROM passages WHERE source = ?", [name])
            self._execute("DELETE FROM sources WHERE name = ?", [name])

    def _update_search_tables(
        self, command: str | None, passage_id: int | None, tags: str, title: str, text: str
    ) -> None:
        """Insert or delete a row in the FTS5 tables. They are contentless, so a deletion needs the original text."""
        for table in self._tables:
            searched_columns = (
                (normalize_for_index(title), normalize_for_index(text)) if table == "words" else (title, text)
            )
            statement = f"INSERT INTO {table} ({table}, rowid, tags, title, text) VALUES (?, ?, ?, ?, ?)"
            self._execute(statement, (command, passage_id, tags, *searched_columns))

    def search(self, query: str, *, limit: int, tags: Sequence[Sequence[str]] = ()) -> list[Match]:
        """Return up to `limit` ranked passages that contain all terms of `query` or, if none does, some of them.

        Each passage must have at least one tag from every group in `tags`.
        """
        terms = parse_query(query)
        if not (terms and all(tags)):
            return []
        tag_filters = [f"tags: ({' OR '.join(map(_encode_tag, group))})" for group in tags]
        self._execute("BEGIN")  # reads one snapshot, even if another process removes passages
        with self._connection:
            passage_ids = self._match_all_terms(terms, tag_filters) or self._match_any_term(terms, tag_filters)
            statement = "SELECT source, text, title, note FROM passages WHERE id = ?"
            return [Match(*self._execute(statement, [passage_id]).fetchone()) for passage_id in passage_ids[:limit]]

    def _match_all_terms(self, terms: list[Term], tag_filters: list[str]) -> list[int]:
        literals = [term.text for term in terms if term.needs_scan]
        rankings = [
            self._rank_matches(
                "words", " AND ".join(term.phrase for term in terms if term.has_words), tag_filters, literals
            )
        ]
        if "trigrams" in self._tables and all(len(term.text) >= 3 for term in terms):
            rankings.append(
                self._rank_matches("trigrams", " AND ".join(quote_phrase(term.text) for term in terms), tag_filters)
            )
        return _fuse_rankings(rankings)

    def _match_any_term(self, terms: list[Term], tag_filters: list[str]) -> list[int]:
        parts = [part for term in terms for part in term.parts if not part.needs_scan][: 2 * MAX_TERMS]
        phrases = {
            "words": [part.phrase for part in parts],
            "trigrams": [quote_phrase(part.text) for part in parts if len(part.text) > 3],  # "the" would match "other"
        }
        return _fuse_rankings(self._match_rarest_phrases(table, phrases[table], tag_filters) for table in self._tables)

    def _match_rarest_phrases(self, table: str, phrases: list[str], tag_filters: list[str]) -> list[int]:
        count_statement = f"SELECT count(*) FROM (SELECT 1 FROM {table} WHERE {table} MATCH ? LIMIT {MAX_CANDIDATES})"
        match_counts = {
            phrase: self._execute(count_statement, [_build_match_expression(phrase, tag_filters)]).fetchone()[0]
            for phrase in phrases
        }
        # Add phrases, rarest first, while all matches can be ranked, so that "the" does not displace a rare word.
        selected_phrases: list[str] = []
        candidate_count = 0
        for phrase in sorted(filter(match_counts.get, match_counts), key=match_counts.__getitem__):
            candidate_count += match_counts[phrase]
            if selected_phrases and candidate_count > MAX_CANDIDATES:
                break
            selected_phrases.append(phrase)
        return self._rank_matches(table, " OR ".join(selected_phrases), tag_filters) if selected_phrases else []

    def _rank_matches(
        self, table: str, phrases: str, tag_filters: list[str], literals: Sequence[str] = ()
    ) -> list[int]:
        """Return the ids of the matching passages, ordered by BM25 score and then newest first."""
        patterns = [f"%{re.sub('[%_!]', lambda match: '!' + match[0], literal)}%" for literal in literals]
        parameter_numbers = range(1, len(patterns) + 1)
        like_conditions = "".join(
            f" AND (p.text LIKE ?{number} ESCAPE '!' OR p.title LIKE ?{number} ESCAPE '!')"
            for number in parameter_numbers
        )
        if not (expression := _build_match_expression(phrases, tag_filters)):
            scan_statement = (
                f"SELECT id FROM passages p WHERE true {like_conditions} ORDER BY id DESC LIMIT {MAX_CANDIDATES}"
            )
            return [passage_id for (passage_id,) in self._execute(scan_statement, patterns)]
        join_clause = "CROSS JOIN passages p ON p.id = f.rowid" if literals else ""
        candidate_query = (
            f"SELECT f.rowid AS id, bm25({table}, 0, 3, 1) AS score FROM {table} f {join_clause}"
            f" WHERE {table} MATCH ?{len(patterns) + 1} {like_conditions} ORDER BY f.rowid DESC LIMIT {MAX_CANDIDATES}"
        )
        return [
            passage_id
            for (passage_id,) in self._execute(
                f"SELECT id FROM ({candidate_query}) ORDER BY score, id DESC", [*patterns, expression]
            )
        ]


def _fuse_rankings(rankings: Iterable[list[int]]) -> list[int]:
    scores: Counter[int] = Counter()
    for ranking in rankings:
        scores.update({passage_id: 10**9 // (_RANK_FUSION_CONSTANT + rank) for rank, passage_id in enumerate(ranking)})
    return [passage_id for passage_id, _ in scores.most_common()]


def _build_match_expression(phrases: str, tag_filters: list[str]) -> str:
    return " AND ".join([f"{{title text}}: ({phrases})", *tag_filters] if phrases else tag_filters)


def _encode_tag(tag: str) -> str:
    """Return a hash of `tag` as a single token that the stemmer does not change."""
    return hashlib.blake2b(sanitize_text(tag).encode(), digest_size=6).hexdigest() + "0"
