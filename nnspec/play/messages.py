"""What passes between the page, the server and the worker."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from nnspec.diagnostics import Diagnostic, SpecError
from nnspec.wording import visible

Command = Mapping[str, Any]  # its name is under `do`


class Message(NamedTuple):
    """A part of what the page shows, as JSON. It replaces the last one of its kind."""

    kind: str
    text: str
    page: str | None = None  # the one page that it answers, if it is not for all


def message(kind: str, content: object, page: str | None = None) -> Message:
    return Message(kind, json.dumps({"kind": kind, "content": content}, allow_nan=False), page)


def content_of(sent: Message) -> Any:
    return json.loads(sent.text)["content"]


def notice(text: str, page: str | None, is_fault: bool = False) -> Message:
    return message("notice", {"text": text, "fault": is_fault}, page)


def refusal(fault: SpecError, page: str | None) -> Message:
    return notice(explained(fault.diagnostics[0]), page, is_fault=True)


def explained(diagnostic: Diagnostic) -> str:
    text = visible("; ".join(filter(None, [diagnostic.message, diagnostic.help])))
    return f"{text[:1].upper()}{text[1:]}."
