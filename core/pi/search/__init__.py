"""File and text search that honors ignore files and the gates."""

lazy from pi.search.file_search import FileSearch, InvalidRegexError
lazy from pi.search.files import SEARCH_TIMEOUT_SECONDS, walk_files
lazy from pi.search.text import SearchMatch, TextSearch

__all__ = [
    "SEARCH_TIMEOUT_SECONDS",
    "FileSearch",
    "InvalidRegexError",
    "SearchMatch",
    "TextSearch",
    "walk_files",
]
