"""The secret formats that `find_secret_spans` recognizes."""

import itertools

import pytest

from pi.utils import find_secret_spans

FAKE_SECRET = "Zq7x" * 10


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("aws_secret_access_key: {}\n", FAKE_SECRET),
        ('"SecretAccessKey": "{}"', FAKE_SECRET),
        ("https://{}@example.test/repository", "3f" * 20),
        ("jdbc:postgresql://db/app?user=app&password={}&ssl=true", "hunter2"),
        ("https://hooks.slack.com/services/T01/B02/{}", FAKE_SECRET[:24]),
        ("AccountName=a;AccountKey={};", f"{FAKE_SECRET}=="),
        ("key: {}", f"SG.{FAKE_SECRET[:22]}.{FAKE_SECRET}abc"),
        ("key: {}", f"whsec_{FAKE_SECRET}"),
        ("key: {}", f"GOCSPX-{FAKE_SECRET[:28]}"),
        ("key: {}", f"dckr_pat_{FAKE_SECRET[:27]}"),
    ],
    ids=itertools.count(),
)
def test_span_covers_exactly_the_secret(template, secret):
    text = template.format(secret)
    assert [text[start:end] for start, end in find_secret_spans(text)] == [secret]


@pytest.mark.parametrize(
    "text",
    [
        "sk-learn-classifier-model-2024 .sk-fading-circle-container-1",
        "docker://alpine:3.19@sha256:" + "3f" * 32,
        r"https?://(.*):(.*)@",
        "ssh://git@example.test/repository",
        "aws_secret_access_key = settings.secret_access_key",
    ],
)
def test_ordinary_text_has_no_span(text):
    assert find_secret_spans(text) == []
