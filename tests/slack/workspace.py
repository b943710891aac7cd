"""A Slack on loopback: the few methods that toolbridge calls, Socket Mode, and signed deliveries."""

import asyncio
import itertools
import json
import time
from contextlib import asynccontextmanager
from urllib.parse import urlencode

from aiohttp import ClientSession, web
from slack_sdk.models.blocks import Block
from slack_sdk.signature import SignatureVerifier

TEAM, BOT_TOKEN, APP_TOKEN, SECRET = "T1", "xoxb-dummy", "xapp-dummy", "dummy-secret"


class Workspace:
    def __init__(self):
        self.messages, self.whispers, self.users, self.failing = [], [], {}, {}
        self.answers_users, self.answers_posts = asyncio.Event(), asyncio.Event()
        self.answers_users.set()
        self.answers_posts.set()
        self.refuses = "a phrase that no message has"
        self.events_url = self._socket = None
        self._acks, self._numbers = asyncio.Queue(), itertools.count(1)

    def join(self, id, email, **fields):
        self.users[id] = {"id": id, "team_id": TEAM, "profile": {"email": email}} | fields

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_route("*", "/api/{method}", self._call)
        app.router.add_get("/socket", self._connect)
        runner = web.AppRunner(app, shutdown_timeout=1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.address = f"127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()

    async def _call(self, request):
        method = request.match_info["method"]
        body = (
            await request.json()
            if request.content_type == "application/json" and request.can_read_body
            else await request.post()
        )
        sent = {**request.query, **body}
        token = APP_TOKEN if method == "apps.connections.open" else BOT_TOKEN
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.json_response({"ok": False, "error": "invalid_auth"})
        if error := self.failing.get(sent.get("channel")):
            if error != "ratelimited":
                return web.json_response({"ok": False, "error": error})
            del self.failing[sent["channel"]]
            return web.json_response({"ok": False, "error": error}, status=429, headers={"Retry-After": "1"})
        if error := self._breach(method, sent):
            return web.json_response({"ok": False, "error": error})
        for block in Block.parse_all(sent.get("blocks")):
            block.to_dict()  # the SDK's own checks of Slack's limits
        return web.json_response({"ok": True, **await self._answer(method, sent)})

    def _breach(self, method, sent):
        if method == "chat.update" and len(sent["text"].encode()) > 4000:
            return "msg_too_long"
        if "blocks" in sent and len(words(sent)) > 13_000:
            return "msg_blocks_too_long"
        return "invalid_blocks" if self.refuses in sent.get("text", "") else None

    async def _answer(self, method, sent):
        match method:
            case "auth.test":
                return {"team_id": TEAM, "user_id": "UBOT", "bot_id": "B1"}
            case "apps.connections.open":
                return {"url": f"ws://{self.address}/socket"}
            case "users.info":
                await self.answers_users.wait()
                return {"user": self.users[sent["user"]]}
            case "chat.postMessage":
                self.messages.append(sent | {"ts": f"1.{next(self._numbers):06}"})
                posted = {"channel": sent["channel"], "ts": self.messages[-1]["ts"]}
                await self.answers_posts.wait()
                return posted
            case "chat.update":
                next(
                    m for m in self.messages if (m["channel"], m["ts"]) == (sent["channel"], sent["ts"])
                ).update(sent)
            case "chat.postEphemeral":
                self.whispers.append((sent["user"], sent["text"]))
        return {}

    async def _connect(self, request):
        self._socket = socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        async for frame in socket:
            self._acks.put_nowait(frame.json())
        return socket

    def click(self, user, message, action):
        [button] = [button for button in buttons(message) if button["action_id"] == action]
        return {
            "type": "block_actions",
            "team": {"id": TEAM},
            "user": {"id": user, "team_id": self.users[user]["team_id"]},
            "channel": {"id": message["channel"]},
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": message["channel"]},
            "actions": [button | {"action_ts": f"2.{next(self._numbers):06}"}],
        }

    async def deliver(self, payload, *, secret=SECRET, age=0):
        """Returns once it is acknowledged, with the status."""
        if self.events_url is None:
            envelope = f"envelope-{next(self._numbers)}"
            await self._socket.send_json({"type": "interactive", "envelope_id": envelope, "payload": payload})
            async with asyncio.timeout(30):
                assert (await self._acks.get())["envelope_id"] == envelope
            return 200
        body, at = urlencode({"payload": json.dumps(payload)}), str(int(time.time()) - age)
        headers = {
            "Content-Type": "application/x-www-form-urlencoded",
            "X-Slack-Request-Timestamp": at,
            "X-Slack-Signature": SignatureVerifier(secret).generate_signature(timestamp=at, body=body),
        }
        async with ClientSession() as http, http.post(self.events_url, data=body, headers=headers) as answer:
            return answer.status


def buttons(message):
    return [
        button for block in message["blocks"] if block["type"] == "actions" for button in block["elements"]
    ]


def words(message):
    return "\n".join(block["text"]["text"] for block in message["blocks"] if block["type"] == "section")
