"""The worker's side of the live page, driven in this process."""

from base64 import b64decode

import numpy as np

import nnspec
from nnspec.playground.messages import parse_message_content
from nnspec.playground.player import WorkerLoop


class Desk:
    """Gives a player commands, and keeps the last message of each kind."""

    def __init__(self, folder, rehearsed=None):
        self.folder, self.shown = folder, {}
        self.player = WorkerLoop(
            folder, (), lambda sent: self.shown.update({sent.kind: sent}), rehearsed=rehearsed
        )
        self("speed", value=0)

    def __call__(self, do, **details):
        self.player.obey({"do": do, "spec": "spec.nn", **details})
        self.player._frame_due = 0
        self.player.work()
        return self

    def __getitem__(self, kind):
        return parse_message_content(self.shown[kind])

    def open(self, text):
        return self("open", text=text, name="spec.nn", edition=0, held=False)

    def finish(self):
        self("play")
        while self["state"]["playing"]:
            self.player.work()
        return self("pause")

    @property
    def text(self):
        return self.player.session.version.text

    @property
    def run(self):
        assert not ("notice" in self.shown and self["notice"]["fault"]), self["notice"]
        assert self.player.session.is_spec_valid_and_shown, (
            self.text,
            self["check"]["diagnostics"],
        )
        return self.player.session.run

    def download(self):
        path = self.folder.root / "downloaded.safetensors"
        path.write_bytes(b64decode(self("model")["download"]["bytes"]))
        return nnspec.load(path)


def unpacked(packed):
    return np.frombuffer(b64decode(packed["floats"]), "<f4")
