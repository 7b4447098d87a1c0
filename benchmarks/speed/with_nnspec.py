"""nnspec, through an ordinary spec that stops at an epoch.

The time is the result's `seconds["train"]`, which leaves out compiling and the final scores. Only
`restarts` and `mnist` use more than one core.
"""

import numpy as np

import nnspec


def spec(workload, epochs):
    w, function = workload, "sigmoid" if workload.is_classic else "relu"
    hidden = "; ".join(f"hidden {size} {function}" for size in w.sizes[1:-1])
    if not w.is_classic:
        output, rule = "softmax", f"loss cross_entropy; optimiser adam(rate = {w.rate})"
    elif w.momentum:
        output, rule = "sigmoid", f"loss sse; optimiser momentum({w.rate}, {w.momentum})"
    else:
        output, rule = "sigmoid", f"loss sse; optimiser plain({w.rate})"
    return f"""
        predict answer as class
        inputs x0..x{(w.codes or w.sizes[0]) - 1}
        {"" if w.codes else "encode { numbers: raw }"}
        network {{ {hidden}; output {w.sizes[-1]} {output} }}
        train {{ {rule}; batch {w.batch}; order fixed; restarts {w.networks} }}
        stop when epoch >= {epochs}
    """


def table(workload):
    inputs, targets, indexes = workload.data
    columns = inputs.T if indexes is None else np.char.mod("s%03d", indexes.T)
    classes = targets.argmax(axis=1) if targets.shape[1] > 1 else targets[:, 0].astype(int)
    return {f"x{n}": x for n, x in enumerate(columns)} | {"answer": np.char.mod("c%02d", classes)}


class Nnspec:
    name = "nnspec"

    def __init__(self, workload, plugins=()):
        self.workload, self.table, self.plugins = workload, table(workload), plugins
        self.networks = workload.networks
        self.train(1)
        self.compile_seconds = self.result.seconds["compile"]

    def spec(self, epochs):
        return spec(self.workload, epochs)

    def train(self, epochs):
        self.result = nnspec.compile(self.spec(epochs), data=self.table, plugins=self.plugins).run()
        assert self.result.engine == "native"
        return self.result.seconds["train"]

    def outputs(self):
        [answer] = self.result.model.answers(self.result.table)
        return answer.strengths[:, -self.workload.sizes[-1] :]
