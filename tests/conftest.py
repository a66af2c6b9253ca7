import shutil
import signal

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("attaching", "case_checks", "export_readers", "harness", "pages")

from harness import Workbench, installed  # noqa: E402

pytest_plugins = ["matrix"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Started with `&` or nohup, we ignore these, and so would the programs that tests signal."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """ClickHouse's engine leaves SIGPIPE blocked, and later tests' programs would inherit that."""
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPIPE})


@pytest.fixture
def bench(tmp_path):
    with Workbench(tmp_path) as workbench:
        yield workbench


@pytest.fixture(scope="module")
def shared_bench(tmp_path_factory):
    """For programs and profiles that a whole file of tests reads."""
    with Workbench(tmp_path_factory.mktemp("shared")) as workbench:
        yield workbench


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(
            executable_path=shutil.which(installed("chromium")),
            args=["--disable-background-networking"],
        )
        yield chromium.new_context(viewport={"width": 1280, "height": 900}, offline=True)
        chromium.close()
