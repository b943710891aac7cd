"""The real command, on a real pseudo-terminal."""

import os
import re
import signal
import sys
import termios
from contextlib import suppress

import psutil

from tests.support.waiting import eventually

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Terminal:
    def __init__(self, *words, columns=200):
        self._keyboard, screen = os.openpty()
        termios.tcsetwinsize(screen, (24, columns))
        os.set_blocking(self._keyboard, False)
        self._written, self._seen, self._children = b"", 0, set()
        env = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "LINES")}
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self._process = psutil.Popen(
            [sys.executable, "-m", "toolbridge", *words],
            **dict.fromkeys(["stdin", "stdout", "stderr"], screen),
            env=env | {"TERM": "xterm"},
            start_new_session=True,
        )
        os.close(screen)

    @property
    def raw(self):
        with suppress(OSError):  # nothing more to read, for now or for good
            while piece := os.read(self._keyboard, 65536):
                self._written += piece
        with suppress(psutil.Error):
            self._children.update(self._process.children(recursive=True))
        return self._written.decode(errors="ignore")

    @property
    def text(self):
        return _ESCAPES.sub("", self.raw).replace("\r\n", "\n")

    async def shows(self, pattern):
        """Wait for the pattern to appear, after whatever was last waited for."""

        def found():
            ended = self._process.poll() is not None
            match = re.compile(pattern).search(self.text, self._seen)
            assert match or not ended, f"It ended without {pattern!r}:\n{self.text}"
            return match

        try:
            match = await eventually(found)
        except TimeoutError:
            raise AssertionError(f"It never showed {pattern!r}:\n{self.text}") from None
        self._seen = match.end()
        return match

    def type(self, keys):
        os.write(self._keyboard, keys.encode())

    def interrupt(self, number=signal.SIGINT):
        os.killpg(self._process.pid, number)

    async def exit_code(self):
        await eventually(lambda: self.raw is not None and self._process.poll() is not None)
        assert "Traceback" not in self.text, self.text
        return self._process.returncode

    def children(self):
        """Every process that it has been seen to start, and that still runs."""
        return [child for child in self._children if child.is_running()]

    def close(self):
        for process in [*self.children(), self._process]:
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        os.close(self._keyboard)
