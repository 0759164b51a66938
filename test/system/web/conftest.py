import pytest

from support.browser import BrowserUser, find_chromium, launch_chromium


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        pytest.skip("chromium is not installed")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def create_user(browser, cloud):
    """A script error, or a violation of the content security policy, fails the test."""
    users = []

    def create_browser_user(**options):
        users.append(BrowserUser(browser, cloud.fleet, **options))
        return users[-1]

    yield create_browser_user
    for user in users:
        user.page.context.close()
    assert [error for user in users for error in user.errors] == []


@pytest.fixture
def user(create_user):
    return create_user().sign_in()
