import os
import re
import shutil

import pytest
from pi_web_access.net import transport

from tests.plugins.web_access.fake_network import FAKE_DDGS, FakeNetwork
from tests.plugins.web_access.site import Site


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def web(pi, site, tmp_path, monkeypatch):
    web = FakeNetwork(pi, site, tmp_path)
    monkeypatch.setattr(transport, "resolve_host", web.resolve_host)
    monkeypatch.setattr(transport, "create_transport", web.create_transport)
    for name in [name for name in os.environ if re.search(r"(?i)_proxy$|^SEARXNG_|^GH_|^GIT", name)]:
        monkeypatch.delenv(name)

    web.bin_directory.mkdir()
    for name in ("git", "ps"):
        (web.bin_directory / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(web.bin_directory))
    web.redirect_github(site.url)

    web.ddgs_directory.mkdir(parents=True)
    (web.ddgs_directory / "__init__.py").write_text(FAKE_DDGS)
    (web.ddgs_directory / "exceptions.py").write_text(
        "class DDGSException(Exception): ...\nclass TimeoutException(DDGSException): ..."
    )
    web.set_ddgs_response("DDGSException")
    monkeypatch.syspath_prepend(web.ddgs_directory.parent)

    pi.use("web_access")
    web.configure(activation="always")
    return web
