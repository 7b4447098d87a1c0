"""The live page of `nnspec play`.

`server` is the transport. Each tab has a `relay`, which holds what must outlast a runaway
spec: the text and the pinned runs. Its `worker` is a process of its own, in which a `session`
compiles, trains and works out the pictures.
"""
