"""Debian's Firefox, through its own Marionette protocol. Playwright sends a command that it does not know."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from tests.support.waiting import eventually

# Whatever Firefox would fetch for itself goes to a closed port on loopback.
OFFLINE = {
    "network.proxy.type": 1,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 1 for scheme in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.trr.mode": 5,
}


class Firefox:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def receive(self):
        length = int((await self.reader.readuntil(b":"))[:-1])
        return json.loads(await self.reader.readexactly(length))

    async def send(self, command, **parameters):
        """The command's result, or `None` if it failed."""
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self.writer.write(b"%d:%s" % (len(message), message))
        *_, error, result = await self.receive()
        return None if error else result

    async def act(self, command, xpath, **parameters):
        """Wait until the element is there and takes the command."""

        async def done():
            found = await self.send("FindElement", using="xpath", value=xpath)
            return found and await self.send(command, id=next(iter(found["value"].values())), **parameters)

        await eventually(done)

    async def click(self, xpath):
        await self.act("ElementClick", xpath)

    async def type(self, xpath, text):
        await self.act("ElementSendKeys", xpath, text=text)

    async def shows(self, text):
        await self.act("GetElementText", f"//body[contains(normalize-space(.), '{text}')]")


@asynccontextmanager
async def firefox(program):
    profile = Path("profile")
    profile.mkdir()
    preferences = OFFLINE | {"marionette.port": 0}
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in preferences.items())
    (profile / "user.js").write_text("".join(lines))

    def port():
        """Firefox picks it, and says so once it is ready. One that we picked could be taken by then."""
        with suppress(FileNotFoundError):
            return (profile / "MarionetteActivePort").read_text()

    process = await asyncio.create_subprocess_exec(
        program, "--headless", "--marionette", "--profile", profile
    )
    try:
        browser = Firefox(*await asyncio.open_connection("127.0.0.1", int(await eventually(port))))
        await browser.receive()  # its greeting
        await browser.send("NewSession")
        yield browser
        browser.writer.close()
    finally:
        process.terminate()
        await process.wait()
