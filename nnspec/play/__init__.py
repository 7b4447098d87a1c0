"""The live page of `nnspec play`.

`server` and `relay` hold what must outlast a runaway spec: the text and the pinned runs. `worker`
is a process of its own, in which a `session` compiles, trains and works out the pictures.
"""
