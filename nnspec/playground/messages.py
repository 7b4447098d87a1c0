"""What passes between the page, the server and the worker."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from nnspec.diagnostics import SpecError
from nnspec.wording import visible

Json = dict[str, Any]
Command = Mapping[str, Any]  # its name is under `do`


class Message(NamedTuple):
    """A JSON message from the worker to the page, which replaces the last one of its kind."""

    kind: str
    text: str


class Worker(Protocol):
    """A relay's end of whatever compiles and trains for it, such as another process."""

    has_spoken: bool

    def listen(self, hear: Callable[[Message | None], object]) -> None:
        """Has `hear` called with each message, and with None when they end."""

    def send(self, command: Command) -> None: ...

    @property
    def is_alive(self) -> bool: ...

    def start_replacement_worker(self) -> "Worker":
        """Starts a worker with the same folder and plugins."""

    def close(self) -> None: ...


def make_message(kind: str, content: object) -> Message:
    return Message(kind, json.dumps({"kind": kind, "content": content}, allow_nan=False))


def parse_message_content(sent: Message) -> Any:
    return json.loads(sent.text)["content"]


def make_notice_message(text: str, is_fault: bool = False) -> Message:
    return make_message("notice", {"text": text, "fault": is_fault})


def format_error_as_sentence(fault: SpecError) -> str:
    """Returns an error and its help as one sentence for the page."""
    diagnostic = fault.diagnostics[0]
    text = visible("; ".join(filter(None, [diagnostic.message, diagnostic.help])))
    return f"{text[:1].upper()}{text[1:]}."
