"""Fetching of a GitHub issue or pull request, with its comments in chronological order."""

from typing import Any

from msgspec import Struct

from pi import Context
from pi_web_access.document import Document
from pi_web_access.sources.github_api import request_github_api

_PAGE_SIZE = 100
MAX_PAGES = 10


class _User(Struct):
    """The author of a post."""

    login: str


class _Label(Struct):
    """A label of an issue."""

    name: str


class _Post(Struct):
    """An issue, a comment, a review or a comment on a line."""

    user: _User | None = None
    body: str | None = None
    created_at: str | None = None
    submitted_at: str | None = None
    state: str = ""
    path: str = ""
    line: int | None = None

    @property
    def time(self) -> str:
        return self.created_at or self.submitted_at or ""

    def format_markdown(self) -> str:
        location = f"on {self.path}" if self.path else ""
        if location and self.line:
            location += f":{self.line}"
        author = self.user.login if self.user else "ghost"
        attributes = [author, self.time, self.state.lower().replace("_", " "), location]
        return f"## {', '.join(filter(None, attributes))}\n\n{self.body or ''}".replace("\r\n", "\n").rstrip()


class _Issue(_Post):
    """The opening post of an issue or pull request."""

    title: str = ""
    labels: list[_Label] = []
    pull_request: dict[str, Any] | None = None


async def fetch_discussion(url: str, repository: str, number: int, ctx: Context) -> Document:
    issue = await request_github_api(f"repos/{repository}/issues/{number}", _Issue, ctx)
    endpoints = [f"issues/{number}/comments"]
    if issue.pull_request is not None:
        endpoints += [f"pulls/{number}/reviews", f"pulls/{number}/comments"]
        if issue.pull_request.get("merged_at"):
            issue.state = "merged"
    threads = [await _fetch_posts(f"repos/{repository}/{path}", ctx) for path in endpoints]
    posts = [post for thread in threads for post in thread if post.body or post.state not in ("", "COMMENTED")]
    labels = [f"Labels: {', '.join(label.name for label in issue.labels)}"] if issue.labels else []
    parts = [f"# {issue.title} (#{number})", *labels, issue.format_markdown()]
    parts += [post.format_markdown() for post in sorted(posts, key=lambda post: post.time)]
    is_truncated = any(len(thread) == _PAGE_SIZE * MAX_PAGES for thread in threads)
    note = f"Only the first {_PAGE_SIZE * MAX_PAGES} comments were read." if is_truncated else ""
    return Document(url, issue.title, "\n\n".join(parts), note)


async def _fetch_posts(path: str, ctx: Context) -> list[_Post]:
    posts: list[_Post] = []
    for page in range(1, MAX_PAGES + 1):
        posts += await request_github_api(f"{path}?per_page={_PAGE_SIZE}&page={page}", list[_Post], ctx)
        if len(posts) < page * _PAGE_SIZE:
            break
    return posts
