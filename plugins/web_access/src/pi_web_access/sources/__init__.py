"""Conversion of URLs to documents: pages, repositories, discussions and videos."""
