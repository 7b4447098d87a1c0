"""A widget's relay and worker, on a thread of their own so that no running cell holds them up."""

import asyncio
import json
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from threading import Thread

from nnspec.playground.document import OpenSpecsWithHistory
from nnspec.playground.messages import Command, Message, Worker, make_notice_message
from nnspec.playground.relay import PageConnection, TabWorkerRelay

Deliver = Callable[[list[str]], None]  # is given the texts of messages for the page
Reply = Future[list[Message]]


class RelayThread:
    """Runs a relay until it is closed. Any thread may call its methods."""

    def __init__(self, document: OpenSpecsWithHistory, worker: Worker) -> None:
        self._worker = _SharedWorker(worker)
        self._relay = TabWorkerRelay(document, self._worker)
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._telling: asyncio.Task[None] | None = None
        self._thread = Thread(target=self._run, name="nnspec play", daemon=True)
        self._thread.start()
        self._loop.call_soon_threadsafe(self._relay.attach, "widget")  # or it would hear nothing

    def attach(self, deliver: Deliver) -> None:
        """Connects a page in place of any other, and has it sent all that there is to show."""
        self._loop.call_soon_threadsafe(self._attach, deliver)

    def obey(self, text: str) -> None:
        """Carries out a command of the page."""
        self._loop.call_soon_threadsafe(self._obey, text)

    def ask(self, command: Command) -> Reply:
        """Gives the worker a command of Python's. The reply has its downloads and its notices."""
        reply = Reply()
        self._loop.call_soon_threadsafe(lambda: self._worker.ask(command, reply))
        return reply

    def close(self) -> None:
        """Ends the worker and the thread, and waits for both."""
        self._loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()

    def _run(self) -> None:
        # The loop closes first, or the relay would replace the worker that it sees end.
        with closing(self._relay), asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _attach(self, deliver: Deliver) -> None:
        if self._telling:
            self._telling.cancel()
        self._telling = asyncio.create_task(self._tell(self._relay.attach("widget"), deliver))

    def _obey(self, text: str) -> None:
        with suppress(ValueError, RecursionError):
            if page := self._relay.page:
                self._relay.obey(json.loads(text), page)

    async def _tell(self, page: PageConnection, deliver: Deliver) -> None:
        while True:
            page.changed.clear()
            if texts := [message.text for message in self._relay.take_unsent_messages(page)]:
                deliver(texts)
            await page.changed.wait()


class _SharedWorker:
    """A `Worker` that also takes commands from Python, and keeps their answers from the relay.

    Such a command goes between two requests to confirm, which mark out the messages that answer it.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker, self.has_spoken = worker, False
        self._confirming: deque[Reply | None] = deque()  # None for each of the relay's requests
        self._answers: list[Message] | None = None  # between the two marks
        self._replacement: _SharedWorker | None = None

    def ask(self, command: Command, reply: Reply) -> None:
        if self._replacement:
            self._replacement.ask(command, reply)
        elif not self.is_alive:
            reply.set_result(self._explain_silence())
        else:
            self._confirming += [reply, reply]
            for part in ({"do": "confirm"}, command, {"do": "confirm"}):
                self._worker.send(part)

    def send(self, command: Command) -> None:
        if command["do"] == "confirm":
            self._confirming.append(None)
        self._worker.send(command)

    def listen(self, hear: Callable[[Message | None], object]) -> None:
        self._worker.listen(lambda heard: self._keep_if_answer(heard) or hear(heard))

    @property
    def is_alive(self) -> bool:
        return self._worker.is_alive

    def start_replacement_worker(self) -> "_SharedWorker":
        self._replacement = _SharedWorker(self._worker.start_replacement_worker())
        return self._replacement

    def close(self) -> None:
        self._worker.close()
        self._give_up([])

    def _keep_if_answer(self, heard: Message | None) -> bool:
        if heard is None:
            self._give_up(self._explain_silence())
            return False
        self.has_spoken = True
        if heard.kind == "confirmed" and (reply := self._confirming.popleft()):
            if self._answers is not None:
                _answer_once(reply, self._answers)
            self._answers = [] if self._answers is None else None
            return True
        if self._answers is not None and heard.kind in ("download", "notice"):
            self._answers.append(heard)
            return True
        return False

    def _give_up(self, answers: list[Message]) -> None:
        for reply in filter(None, list(self._confirming)):
            _answer_once(reply, answers)

    def _explain_silence(self) -> list[Message]:
        advice = 'in a script, put the code under `if __name__ == "__main__":`'
        notice = make_notice_message(f"Its process could not start; {advice}.", is_fault=True)
        return [] if self.has_spoken else [notice]


def _answer_once(reply: Reply, answers: list[Message]) -> None:
    with suppress(InvalidStateError):  # the worker's end may be noticed by two threads
        reply.set_result(answers)
