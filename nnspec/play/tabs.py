"""The browser's tabs. Each has a spec and a run of its own, which outlast its connection."""

from nnspec.play.document import Document
from nnspec.play.relay import Page, Relay
from nnspec.play.worker import Worker


class Tabs:
    """Gives each of the browser's tabs a relay, with a spec and a worker of its own."""

    def __init__(self, document: Document, worker: Worker) -> None:
        self.folder, self._first_worker = document.folder, worker
        self.relays = [Relay(document, worker)]  # in the order in which tabs last came or went

    def attach(self, tab: str) -> Page:
        """Gives a tab the work that it left, else a closed tab's, else a copy of the latest."""
        latest_first = self.relays[::-1]
        relay = next((relay for relay in latest_first if relay.tab == tab), None)
        relay = relay or next((relay for relay in latest_first if relay.page is None), None)
        relay = relay or Relay(latest_first[0].document.copy(), self._first_worker.another())
        self._put_last(relay)
        return relay.attach(tab)

    def detach(self, page: Page) -> None:
        if page.relay.page is page:  # or the tab has already come back
            page.relay.page = None
            self._put_last(page.relay)

    def close(self) -> None:
        for relay in self.relays:
            relay.close()

    def _put_last(self, relay: Relay) -> None:
        self.relays = [*(other for other in self.relays if other is not relay), relay]
