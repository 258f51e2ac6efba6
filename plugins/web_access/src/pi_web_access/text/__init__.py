"""Phrase search and sentence ranking in stored text."""
