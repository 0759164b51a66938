import httpx
import pytest

from fal_cloud.store.schema import SessionRow
from fal_cloud.web.sessions import create_sign_in_link
from support.commands import run_fal

CSRF_HEADERS = {"X-Requested-With": "fal"}

pytestmark = pytest.mark.on_backends_too


@pytest.fixture
def browser(cloud):
    return httpx.Client(base_url=cloud.http.base_url, headers=CSRF_HEADERS, trust_env=False)


def sign_in(browser, link):
    return browser.post("session", json={"secret": link.rpartition("=")[2]})


def test_link_is_single_use_and_sign_out_revokes_session(cloud, browser):
    link = run_fal("link", "--workdir", cloud.fleet.directory).stdout
    assert link.startswith(f"{cloud.fleet.config.server.address}/#sign-in=")
    cookie = sign_in(browser, link).headers["set-cookie"]
    assert {"HttpOnly", "SameSite=strict"} <= set(cookie.split("; "))
    assert sign_in(browser, link).status_code == 401
    assert browser.get("summary").status_code == 200
    browser.delete("session")
    assert browser.get("summary", headers={"Cookie": cookie.partition(";")[0]}).status_code == 401


def test_sessions_and_links_expire(cloud, browser):
    sign_in(browser, create_sign_in_link(cloud.fleet)).raise_for_status()
    unused_link = create_sign_in_link(cloud.fleet)
    with cloud.fleet.store.write() as session:
        session.query(SessionRow).update({"expires_at": 1})
    assert (browser.get("summary").status_code, sign_in(browser, unused_link).status_code) == (401, 401)


@pytest.mark.embedded_only
def test_write_without_csrf_header_is_rejected(cloud, browser):
    sign_in(browser, cloud.fleet.operator_token).raise_for_status()
    del browser.headers["X-Requested-With"]
    assert browser.post("classes", json={"name": "new"}).status_code == 403
    assert "new" not in cloud.fleet.classes
