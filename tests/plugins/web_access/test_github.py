import base64
import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.plugins.web_access.fake_network import extract_untrusted_text
from tests.plugins.web_access.site import Response, build_json_response
from tests.support.programs import commit_all, run_git

REPOSITORY_URL = "https://github.com/acme/tool"
REFS_PATH = "/acme/tool.git/info/refs"


@pytest.fixture
def origin(web, tmp_path):
    directory = tmp_path / "github" / "acme" / "tool.git"
    (directory / "src").mkdir(parents=True)
    (directory / "README.md").write_text("Read me")
    (directory / "src" / "my page.html").write_text("<b>main</b>")
    (tmp_path / "private").write_text("not for the model")
    (directory / "link").symlink_to(tmp_path / "private")
    commit_all(directory)
    web.redirect_github(f"file://{tmp_path}/github")
    return directory


async def fetch_repository_text(web, url_suffix="", **args):
    return extract_untrusted_text((await web.call_ok("fetch_content", url=REPOSITORY_URL + url_suffix, **args)).text)


async def test_root_directory_and_file_share_one_shallow_clone(web, origin):
    commit_all(origin)
    web.site.serve(
        "/repos/acme/tool", build_json_response({"full_name": "acme/tool", "default_branch": "main", "size": 3})
    )
    urls = [
        f"{REPOSITORY_URL}.git",
        f"{REPOSITORY_URL}/tree/main/src/",
        f"{REPOSITORY_URL}/blob/main/src/my%20page.html?plain=1#L1",
    ]
    result = await web.call_ok("fetch_content", urls=urls)
    root, directory, file = [await web.read_stored_text(result, urlIndex=index) for index in range(3)]
    assert root == "## Files\n\nREADME.md\nlink\nsrc/\nsrc/my page.html\n\n## README.md\n\nRead me"
    assert directory == "## Files\n\nmy page.html"
    assert file == "<b>main</b>"
    (clone,) = map(Path, set(re.findall("Cloned to (.*)", result.text)))
    assert clone.is_relative_to(web.pi.session.path.with_suffix(".data"))
    assert run_git(clone, "rev-list", "--count", "HEAD") == "1"


async def test_html_document_in_repository_is_returned_as_source(web, origin):
    source = "<!DOCTYPE html><html><body><p>main</p></body></html>"
    (origin / "layout").write_text(source)
    commit_all(origin)
    assert (await fetch_repository_text(web, "/blob/main/layout")).endswith(source)


async def test_readme_from_api_is_decoded_from_legacy_encoding(web, origin):
    readme = "設定の一覧を表示します。これは日本語の文章です。"
    web.site.serve(
        "/repos/acme/tool", build_json_response({"full_name": "acme/tool", "default_branch": "main", "size": 10**7})
    )
    web.site.serve(
        "/repos/acme/tool/readme",
        build_json_response({"content": base64.b64encode(readme.encode("shift_jis")).decode()}),
    )
    assert await web.read_stored_text(await web.call_ok("fetch_content", url=REPOSITORY_URL)) == readme


async def test_ref_can_be_branch_with_slash_tag_or_commit(web, origin):
    first_commit = run_git(origin, "rev-parse", "HEAD")
    run_git(origin, "tag", "feature")
    run_git(origin, "checkout", "-qb", "feature/src")
    (origin / "README.md").write_text("On the branch")
    commit_all(origin)
    web.site.serve(f"/repos/acme/tool/commits/{first_commit[:8]}", build_json_response({"sha": first_commit}))
    assert (await fetch_repository_text(web, "/blob/feature/README.md")).endswith("Read me")
    assert (await fetch_repository_text(web, "/blob/feature/src/README.md")).endswith("On the branch")
    (origin / "README.md").write_text("Pushed since")
    commit_all(origin)
    assert (await fetch_repository_text(web, "/blob/feature/src/README.md")).endswith("Pushed since")
    for commit in (first_commit, first_commit[:8]):
        assert (await fetch_repository_text(web, f"/blob/{commit}/README.md")).endswith("Read me")
    assert "no branch, tag or commit named 'nope'" in await web.call_error(
        "fetch_content", url=f"{REPOSITORY_URL}/tree/nope/src"
    )


async def test_paths_outside_clone_are_rejected(web, origin, tmp_path):
    assert (await fetch_repository_text(web, "/blob/main/link")).endswith(str(tmp_path / "private"))
    for path in ("%2e%2e/" * 12 + str(tmp_path / "private"), "src%2F..%2F..%2Fx", "a%00b"):
        assert "leads out of the repository" in await web.call_error(
            "fetch_content", url=f"{REPOSITORY_URL}/blob/main/{path}"
        )
    for path in (".git/config", f"%2F{tmp_path}/private"):
        assert "The repository has no" in await web.call_error(
            "fetch_content", url=f"{REPOSITORY_URL}/blob/main/{path}"
        )


async def test_listing_is_limited_to_200_entries_breadth_first(web, origin):
    for number in range(300):
        (origin / "src" / f"{number}.py").touch()
    (origin / "zz.toml").touch()
    commit_all(origin)
    *entries, last_line = (await fetch_repository_text(web)).split("\n\n")[2].splitlines()
    assert len(entries) == 200
    assert entries[-1] == "zz.toml"
    assert last_line == "(Only 200 entries are listed.)"


@pytest.mark.parametrize("is_size_reported", [True, False])
async def test_oversized_repository_returns_readme_unless_forced(web, origin, is_size_reported):
    web.configure(repoMaxMB=0.1)
    (origin / "big.bin").write_bytes(os.urandom(200_000))
    commit_all(origin)
    if is_size_reported:
        web.site.serve(
            "/repos/acme/tool", build_json_response({"full_name": "acme/tool", "default_branch": "main", "size": 200})
        )
    web.site.serve(
        "/repos/acme/tool/readme", build_json_response({"content": base64.encodebytes(b"From the API").decode()})
    )
    result = await web.call_ok("fetch_content", url=REPOSITORY_URL)
    assert "forceClone" in result.text
    assert await web.read_stored_text(result) == "From the API"
    assert not list(web.pi.agent_dir.rglob("big.bin"))
    assert "big.bin" in await fetch_repository_text(web, forceClone=True)


async def test_least_recently_fetched_clone_is_evicted(web, origin):
    async def fetch_tag(tag):
        text = (await web.call_ok("fetch_content", url=f"{REPOSITORY_URL}/tree/{tag}")).text
        return Path(re.search("Cloned to (.*)", text)[1]), re.findall(r"clonesMaxMB`\): (.*)", text)

    web.configure(clonesMaxMB=1)
    for tag in "abc":
        (origin / "big.bin").write_bytes(os.urandom(200_000))  # twice in a clone: packed and checked out
        commit_all(origin)
        run_git(origin, "tag", tag)
    (clone_a, _), (clone_b, _), _, (clone_c, evicted_paths) = [await fetch_tag(tag) for tag in "abac"]
    assert evicted_paths == [str(clone_b)]
    assert [clone.exists() for clone in (clone_a, clone_b, clone_c)] == [True, False, True]


def find_processes(text):
    return [
        line for line in subprocess.check_output(["ps", "-Aww", "-o", "args"], text=True).splitlines() if text in line
    ]


async def test_clone_that_requires_password_fails_without_prompt(web, monkeypatch, tmp_path):
    web.write_fake_program("askpass", f"open({str(tmp_path / 'asked')!r}, 'w')")
    monkeypatch.setenv("GIT_ASKPASS", str(web.bin_directory / "askpass"))
    web.site.serve(REFS_PATH, Response(status=401, headers={"WWW-Authenticate": 'Basic realm="GitHub"'}))
    assert "terminal prompts disabled" in await web.call_error("fetch_content", url=REPOSITORY_URL)
    assert not (tmp_path / "asked").exists()
    assert find_processes(f"{web.site.url}/acme") == []


async def test_cancelled_clone_leaves_no_process_or_directory(web):
    web.site.serve(REFS_PATH, web.site.block_until_stopped)

    def is_cloning():
        return REFS_PATH in web.site.paths and find_processes(f"{web.site.url}/acme")

    assert "Aborted" in (await web.call_and_abort(is_cloning, "fetch_content", url=REPOSITORY_URL)).text
    assert find_processes(f"{web.site.url}/acme") == []
    assert not list(web.pi.agent_dir.rglob(".git"))


def build_post(body, day, **extra_fields):
    return {"user": {"login": "ada"}, "body": body, "created_at": f"2025-01-{day:02}", **extra_fields}


async def test_pull_request_is_fetched_from_rest_api(web, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "token-1")
    web.write_fake_program("gh", "sys.exit('not logged in')")
    api_path = "/repos/acme/tool"
    issue = build_post(
        "Why\r\nso", 1, title="Fix it", state="closed", labels=[{"name": "bug"}], pull_request={"merged_at": "x"}
    )
    web.site.serve(f"{api_path}/issues/7", build_json_response(issue))
    web.site.serve(
        f"{api_path}/issues/7/comments",
        build_json_response([build_post("early", 2)] * 100),
        build_json_response([build_post("last", 9, user=None)]),
    )
    web.site.serve(
        f"{api_path}/pulls/7/reviews",
        build_json_response([{"state": "APPROVED", "body": "", "submitted_at": "2025-01-04"}]),
    )
    web.site.serve(f"{api_path}/pulls/7/comments", build_json_response([build_post("typo", 3, path="a.py", line=5)]))
    text = await fetch_repository_text(web, "/pull/7")
    assert "# Fix it (#7)\n\nLabels: bug\n\n## ada, 2025-01-01, merged\n\nWhy\nso" in text
    assert text.endswith("on a.py:5\n\ntypo\n\n## ghost, 2025-01-04, approved\n\n## ghost, 2025-01-09\n\nlast")
    assert web.site.requests[0].headers["Authorization"] == "Bearer token-1"
    web.site.serve(f"{api_path}/issues/8", build_json_response({}, 403, x_ratelimit_remaining="0"))
    assert "rate limit" in await web.call_error("fetch_content", url=f"{REPOSITORY_URL}/issues/8")


async def test_issue_is_fetched_with_gh(web):
    web.write_fake_program(
        "gh",
        f"print(json.dumps([{build_post('me too', 2)}] if 'comments' in sys.argv[-1] else {build_post('broken', 1)}))",
    )
    assert (await fetch_repository_text(web, "/issues/7")).endswith("broken\n\n## ada, 2025-01-02\n\nme too")
    assert web.requested_urls == []


async def test_non_repository_github_urls_are_fetched_as_pages(web):
    for path in ("/topics/python", "/acme/tool/releases", "/acme"):
        web.site.serve(path, Response(path, "text/plain"))
        assert (
            extract_untrusted_text((await web.call_ok("fetch_content", url=f"https://github.com{path}")).text) == path
        )
