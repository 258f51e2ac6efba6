"""Text extraction from PDF files."""

import io

from pypdf import PageObject, PdfReader

from pi.utils import describe_error, replace_surrogates
from pi_web_access.extract.jobs import ExtractedText, ExtractionError


def read_pdf(data: bytes, max_pages: int) -> ExtractedText:
    reader = PdfReader(io.BytesIO(data))
    if reader.is_encrypted and not reader.decrypt(""):  # many are encrypted only to restrict editing
        raise ExtractionError("The PDF is encrypted and needs a password.")
    page_count = len(reader.pages)
    pages = [_extract_page_text(page) for page in reader.pages[:max_pages]]
    if not any(text and isinstance(text, str) for text in pages):
        first_error = next((text for text in pages if isinstance(text, Exception)), None)
        raise first_error or ExtractionError("The PDF has no text layer. It may be a scan.")
    notes = []
    if page_count > max_pages:
        notes.append(f"Only the first {max_pages} of {page_count} pages were read (`web.pdfMaxPages`).")
    if empty_page_count := sum(not text or isinstance(text, Exception) for text in pages):
        notes.append(f"{empty_page_count} of the pages gave no text.")
    page_texts = (
        f"[This page is damaged. {describe_error(text)}]" if isinstance(text, Exception) else text for text in pages
    )
    body = "\n\n".join(f"--- Page {number} ---\n{text}" for number, text in enumerate(page_texts, 1))
    title = str(reader.metadata.title or "") if reader.metadata else ""
    return ExtractedText(replace_surrogates(title), replace_surrogates(body), " ".join(notes))


def _extract_page_text(page: PageObject) -> str | Exception:
    try:
        return page.extract_text().strip()
    except Exception as error:  # one invalid font must not fail the other pages
        return error
