"""The web server: on the loopback address, for those who know its secret."""

import asyncio
import json
import secrets
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from nnspec.diagnostics import SpecError, error
from nnspec.language.source import MAX_CHARACTERS
from nnspec.play.document import Version
from nnspec.play.folder import plain_name
from nnspec.play.messages import explained
from nnspec.play.relay import Page, Relay

LOOPBACK = "127.0.0.1"
MOST_DROPPED_BYTES = 500_000_000
_CODE = (".py", ".pyc", ".pyw", ".pyd", ".pth", ".so")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address holds the secret
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Lets a request through only with the secret, and only from the page's own address."""

    def __init__(self, app: ASGIApp, port: int, secret: str) -> None:
        self.app, self.secret = app, secret
        self.hosts = {f"{name}:{port}".removesuffix(":80") for name in (LOOPBACK, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "lifespan" or self._admits(scope):
            await self.app(scope, receive, send_safely)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            advice = "Use the whole address that `nnspec play` printed."
            await PlainTextResponse(advice, 403)(scope, receive, send_safely)

    def _admits(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, given = headers.get("host"), scope["path"].removeprefix("/").partition("/")[0]
        is_own = host in self.hosts and headers.get("origin") in (None, f"http://{host}")
        return is_own and secrets.compare_digest(
            given.encode(errors="replace"), self.secret.encode()
        )


def listening(port: int) -> socket.socket:
    """A socket on this port, or on any free one for 0."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as fault:
        cause = (fault.strerror or str(fault)).partition(" (")[0].lower()
        advice = "name another, or leave `--port` out"
        raise error("port", f"cannot listen on port {port}: {cause}", help=advice) from None


class Server:
    def __init__(self, relay: Relay, listener: socket.socket) -> None:
        self.relay, self._listener = relay, listener
        port, secret = listener.getsockname()[1], secrets.token_urlsafe(24)
        self.address = f"http://{LOOPBACK}:{port}/{secret}/"
        routes = [
            WebSocketRoute("/live", self._converse),
            Route("/drop", self._receive_file, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True)),
        ]
        app = Starlette(routes=[Mount(f"/{secret}", routes=routes)], lifespan=self._lifespan)
        self._config = uvicorn.Config(
            Guard(app, port, secret),
            ws="websockets-sansio",
            ws_max_size=8 * MAX_CHARACTERS,
            ws_per_message_deflate=False,
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )

    def run(self) -> None:
        """Serves until Ctrl-C."""
        with suppress(KeyboardInterrupt):
            uvicorn.Server(self._config).run([self._listener])

    @asynccontextmanager
    async def _lifespan(self, _: Starlette) -> AsyncIterator[None]:
        relaying = asyncio.create_task(self.relay.run())
        yield
        relaying.cancel()

    async def _converse(self, connection: WebSocket) -> None:
        await connection.accept()
        page = Page(connection.query_params.get("page") or secrets.token_hex(8))
        self.relay.pages[page.name] = page
        telling = asyncio.create_task(self._tell(connection, page))
        try:
            async for text in connection.iter_text():
                with suppress(ValueError, RecursionError):
                    self.relay.obey(json.loads(text), page)
        finally:
            telling.cancel()
            if self.relay.pages.get(page.name) is page:
                del self.relay.pages[page.name]

    async def _tell(self, connection: WebSocket, page: Page) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                page.changed.clear()
                for message in list(self.relay.news(page)):
                    await connection.send_text(message.text)
                await page.changed.wait()

    async def _receive_file(self, request: Request) -> Response:
        try:
            name = _dropped_name(request)
            with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
                file = Path(scratch, name)
                with file.open("wb") as stream:
                    async for chunk in request.stream():
                        stream.write(chunk)
                await self._take(file)
        except SpecError as fault:
            return PlainTextResponse(explained(fault.diagnostics[0]), 400)
        except (OSError, ClientDisconnect) as fault:
            return PlainTextResponse(f"The file could not be received: {fault}", 400)
        return Response(status_code=204)

    async def _take(self, file: Path) -> None:
        if file.suffix.lower() == ".nn":
            self.relay.open(Version.read(file))
        else:
            self.relay.read(
                await asyncio.to_thread(self.relay.document.folder.admit, file, file.name)
            )


def _dropped_name(request: Request) -> str:
    name = plain_name(request.query_params.get("name", ""))
    if name.lower().endswith(_CODE):
        advice = "name a plugin's file on the command line: `nnspec play --plugin FILE`"
        raise error("not-a-table", "the page loads no code", help=advice)
    if float(request.headers.get("content-length", "inf")) > MOST_DROPPED_BYTES:
        message = f"a dropped file may have at most {MOST_DROPPED_BYTES // 10**6} MB"
        raise error("too-large", message, help='put it in the folder, and write `data "file"`')
    return name
