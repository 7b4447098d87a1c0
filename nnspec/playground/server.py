"""The web server: on the loopback address, for those who know its secret."""

import asyncio
import json
import mimetypes
import re
import secrets
import socket
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
import websockets.http11
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect

from nnspec.diagnostics import SpecError, error
from nnspec.language.source import MAX_CHARACTERS
from nnspec.playground.document import accept_dropped_file
from nnspec.playground.folder import check_dropped_file
from nnspec.playground.messages import format_error_as_sentence
from nnspec.playground.relay import BrowserTabs, PageConnection
from nnspec.support.processes import handling_exit_signals

LOOPBACK = "127.0.0.1"
# A browser sends the cookies of every other server on this machine, whatever its port.
MOST_HEADER_BYTES = 2**20
_LOOPBACK_HOST = re.compile(r"(127(\.\d+){3}|\[::1]|([\w-]+\.)*localhost)(:\d+)?")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",  # the address holds the secret
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class AccessGuard:
    """Middleware that admits only requests with the secret token, from the page's own address.

    The address must be a loopback host, but any port is allowed, since a tunnel may change it.
    """

    def __init__(self, app: ASGIApp, secret: str) -> None:
        self.app, self.secret = app, secret

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_safely(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if self._is_authorised(scope):
            await self.app(scope, receive, send_safely)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            advice = "Use the whole address that `nnspec play` printed."
            await PlainTextResponse(advice, 403)(scope, receive, send_safely)

    def _is_authorised(self, scope: Scope) -> bool:
        headers = Headers(scope=scope)
        host, given = headers.get("host", ""), scope["path"].removeprefix("/").partition("/")[0]
        is_local = _LOOPBACK_HOST.fullmatch(host) is not None
        has_secret = secrets.compare_digest(given.encode(errors="replace"), self.secret.encode())
        return is_local and headers.get("origin") in (None, f"http://{host}") and has_secret


def open_listening_socket(port: int) -> socket.socket:
    """Opens a socket on this port, or on any free one for 0."""
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as fault:
        cause = (fault.strerror or str(fault)).partition(" (")[0].lower()
        advice = "name another, or leave `--port` out"
        raise error("port", f"cannot listen on port {port}: {cause}", help=advice) from None


class _SignalAbsorbingServer(uvicorn.Server):
    """A uvicorn server that shuts down on a signal without raising the signal again."""

    def capture_signals(self) -> Any:
        return handling_exit_signals(partial(setattr, self, "should_exit", True))


class PageServer:
    """Serves the page's files, its socket of commands and its dropped files."""

    def __init__(self, tabs: BrowserTabs, listener: socket.socket) -> None:
        self.tabs, self._listener = tabs, listener
        port, secret = listener.getsockname()[1], secrets.token_urlsafe(24)
        self.address = f"http://{LOOPBACK}:{port}/{secret}/"
        routes = [
            WebSocketRoute("/live", self._serve_socket),
            Route("/drop", self._receive_file, methods=["POST"]),
            Mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True)),
        ]
        for ending, media_type in _MEDIA_TYPES.items():  # Windows' registry may say otherwise
            mimetypes.add_type(media_type, ending)
        websockets.http11.MAX_LINE_LENGTH = MOST_HEADER_BYTES
        self._config = uvicorn.Config(
            AccessGuard(Starlette(routes=[Mount(f"/{secret}", routes=routes)]), secret),
            lifespan="off",
            h11_max_incomplete_event_size=MOST_HEADER_BYTES,
            ws="websockets-sansio",
            ws_max_size=64 * MAX_CHARACTERS,  # so that the compiler says why a text is too long
            ws_per_message_deflate=False,
            log_level="error",
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )

    def run(self) -> None:
        """Serves until Ctrl-C."""
        with suppress(KeyboardInterrupt):  # if it comes while the server starts
            _SignalAbsorbingServer(self._config).run([self._listener])

    async def _serve_socket(self, connection: WebSocket) -> None:
        await connection.accept()
        page = self.tabs.attach(connection.query_params.get("tab") or secrets.token_hex(8))
        telling = asyncio.create_task(self._send_pending_messages(connection, page))
        try:
            async for text in connection.iter_text():
                with suppress(ValueError, RecursionError):
                    page.relay.obey(json.loads(text), page)
        finally:
            telling.cancel()
            self.tabs.detach(page)

    async def _send_pending_messages(self, connection: WebSocket, page: PageConnection) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            while True:
                page.changed.clear()
                for message in list(page.relay.take_unsent_messages(page)):
                    await connection.send_text(message.text)
                await page.changed.wait()

    async def _receive_file(self, request: Request) -> Response:
        """Receives a dropped file, and responds with a spec's text or a data file's stored name."""
        try:
            size = float(request.headers.get("content-length", "inf"))
            name = check_dropped_file(request.query_params.get("name") or "", size)
            with tempfile.TemporaryDirectory(prefix="nnspec-") as scratch:
                file = Path(scratch, name)
                with file.open("wb") as stream:
                    async for chunk in request.stream():
                        stream.write(chunk)
                accept = partial(accept_dropped_file, file, self.tabs.folder)
                return JSONResponse(await asyncio.to_thread(accept))
        except SpecError as fault:
            return PlainTextResponse(format_error_as_sentence(fault), 400)
        except (OSError, ClientDisconnect, asyncio.CancelledError) as fault:
            return PlainTextResponse(f"The file could not be received: {fault}", 400)
