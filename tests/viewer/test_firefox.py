"""The page in Firefox. Playwright drives only its own build of that, so this speaks Marionette,
Firefox's remote protocol, in which each message is a length, a colon and JSON."""

import json
import os
import signal
import socket
import subprocess

import pytest
from harness import eventually, installed
from pages import served

from deepprof.api.profile import Profile

ENTER, ESCAPE = "\ue007", "\ue00c"
PREFERENCES = {
    "marionette.port": 0,
    # It has no business on the network.
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.connectivity-service.enabled": False,
}


class Firefox:
    def __init__(self, stream):
        self.stream = stream
        self._read()
        self.ask("NewSession")

    def _read(self):
        length = b"".join(iter(lambda: self.stream.read(1).strip(b":"), b""))
        return json.loads(self.stream.read(int(length)))

    def ask(self, command, **parameters):
        message = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self.stream.write(b"%d:%s" % (len(message), message))
        self.stream.flush()
        _, _, error, result = self._read()
        assert error is None
        return result.get("value", result)

    def on(self, selector, command, **parameters):
        (found,) = self.ask("FindElement", using="css selector", value=selector).values()
        return self.ask(command, id=found, **parameters)

    def value(self, expression):
        return self.ask("ExecuteScript", script=f"return {expression}", args=[])

    def shows(self, selector, text):
        expression = f"document.querySelector('{selector}')?.textContent ?? ''"
        eventually(lambda: text in self.value(expression), f"{selector} shows {text}")


@pytest.fixture
def firefox(tmp_path):
    lines = (f'user_pref("{name}", {json.dumps(value)});' for name, value in PREFERENCES.items())
    (tmp_path / "user.js").write_text("\n".join(lines))
    command = [installed("firefox-esr"), "--headless", "--marionette", "--no-remote"]
    with subprocess.Popen(
        [*command, "--profile", tmp_path],
        env=os.environ | {"HOME": str(tmp_path)},
        start_new_session=True,
    ) as process:
        try:
            file = tmp_path / "MarionetteActivePort"
            port = eventually(lambda: file.exists() and file.read_text(), "Firefox listens")
            with (
                socket.create_connection(("127.0.0.1", int(port)), timeout=120) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_the_page_works_in_firefox(firefox, tmp_path):
    page = tmp_path / "page.html"
    Profile(served(["serve" * 2200, "parse", "flush", "copy", "tidy"])).export("html", page)
    firefox.ask("Navigate", url=page.as_uri())
    firefox.shows("#scope", "all 202 invocations")
    assert firefox.on("#root-name", "GetElementRect")["height"] <= 2 * 28
    for chart in ("flame", "timeline"):
        pixel = (
            f"document.querySelector('#{chart} canvas').getContext('2d').getImageData(9, 9, 1, 1)"
        )
        eventually(lambda pixel=pixel: firefox.value(f"{pixel}.data[3]"), f"the {chart} is drawn")

    firefox.on("#causes button", "ElementClick")
    firefox.shows("#subject", "flush")
    firefox.on("#search", "ElementSendKeys", text=f"copy{ENTER}{ENTER}")
    firefox.shows("#match-place", "2 of 2")
    firefox.ask("Refresh")
    firefox.shows("#match-place", "2 of 2")
    firefox.shows("#callers", "parse")
    firefox.on("#search", "ElementSendKeys", text=ESCAPE)
    assert firefox.value("document.getElementById('flame-reset').disabled")
    firefox.value("history.go(-4)")
    firefox.shows("#subject", "flush")
    firefox.shows("#scope", "2 invocations from")
