"""The entry point of a parser process, which runs jobs from stdin until it is closed."""

import contextlib
import gc
import resource
import sys

from msgspec import msgpack

from pi.utils import describe_error
from pi_web_access.extract.html import read_html
from pi_web_access.extract.jobs import (
    LENGTH_PREFIX,
    ExtractedText,
    ExtractionError,
    ExtractionFailure,
    HtmlJob,
    PdfJob,
    encode_frame,
)
lazy from pi_web_access.extract.pdf import read_pdf

MAX_MEMORY_BYTES = 2 * 2**30


def run_job(job: HtmlJob | PdfJob) -> ExtractedText | ExtractionFailure:
    try:
        if isinstance(job, HtmlJob):
            return read_html(job.text, job.url)
        return read_pdf(job.data, job.max_pages)
    except ExtractionError as error:
        return ExtractionFailure(str(error))
    except Exception as error:  # on a damaged file, a parser may raise anything
        document_type = "page" if isinstance(job, HtmlJob) else "PDF"
        return ExtractionFailure(f"The {document_type} could not be parsed. {describe_error(error)}")


def main() -> None:
    with contextlib.suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    sys.setrecursionlimit(10_000)  # markdownify takes three frames for each level, and libxml2 allows 2,048
    gc.set_threshold(100_000)  # a tree is many objects that all stay alive until its job ends
    job_stream = sys.stdin.buffer
    response_stream = sys.stdout.buffer
    sys.stdout = sys.stderr
    while header := job_stream.read(LENGTH_PREFIX.size):
        job = msgpack.decode(job_stream.read(*LENGTH_PREFIX.unpack(header)), type=HtmlJob | PdfJob)
        response_stream.write(encode_frame(run_job(job)))
        response_stream.flush()


if __name__ == "__main__":
    main()
