"""The shapes of some classic networks, with generated data that they can learn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Workload:
    name: str
    sizes: tuple[int, ...]
    rows: int
    target: float  # the multiple of the fastest peer that nnspec aims at
    lesson: int  # epochs in which every contender must have learnt something
    rate: float = 0.1
    momentum: float = 0.9
    batch: int = 1  # more than 1 means ReLU, softmax, cross-entropy and Adam
    codes: int = 0  # the inputs are this many one-hot codes
    networks: int = 1

    @property
    def is_classic(self):
        """Sigmoid units, half the squared error, and an update after each example."""
        return self.batch == 1

    @cached_property
    def data(self):
        """Inputs, targets, and the index of each one-hot code. Each class has its own prototype."""
        if self.name == "xor":
            return (
                np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]),
                np.float32([[0], [1], [1], [0]]),
                None,
            )
        random, (inputs, *_, outputs) = np.random.default_rng(0), self.sizes
        classes = random.permutation(np.arange(self.rows) % outputs)
        targets = np.eye(outputs, dtype=np.float32)[classes]
        if not self.codes:
            x = random.normal(size=(outputs, inputs))[classes] + random.normal(
                size=(self.rows, inputs)
            )
            return np.float32(x / max(1, np.sqrt(inputs) / 4)), targets, None
        width = inputs // self.codes
        symbols = random.integers(width, size=(self.rows, self.codes))
        usual = random.integers(width, size=(outputs, self.codes))[classes]
        symbols = np.where(random.random(symbols.shape) < 0.7, usual, symbols)
        x = np.eye(width, dtype=np.float32)[symbols].reshape(self.rows, inputs)
        return x, targets, symbols + width * np.arange(self.codes)

    def first_weights(self, seed=0):
        """Each layer's matrix (inputs × units) and biases."""
        random, layers = np.random.default_rng(seed), []
        for inputs, units in zip(self.sizes, self.sizes[1:], strict=False):
            reach = np.sqrt(6 / (inputs + units))
            matrix = random.uniform(-reach, reach, (inputs, units))
            layers.append((np.float32(matrix), np.zeros(units, np.float32)))
        return layers

    def unexplained(self, outputs):
        """The squared error, as a share of the best constant answer's."""
        targets = self.data[1]
        return float(np.square(outputs - targets).mean() / targets.var(axis=0).mean())


WORKLOADS = [
    Workload("xor", (2, 2, 1), 4, 1.3, lesson=1500, rate=0.5),
    Workload("iris", (4, 8, 3), 150, 4, lesson=10),
    Workload("sonar", (60, 12, 2), 104, 5, lesson=10),
    Workload("alvinn", (960, 4, 30), 250, 6, lesson=30),
    Workload("nettalk", (203, 80, 26), 2000, 3, lesson=4, codes=7),
    Workload("nettalk_plain", (203, 80, 26), 2000, 6, lesson=4, codes=7, rate=1, momentum=0),
    Workload("restarts", (4, 8, 3), 150, 8, lesson=10, networks=1024),
    Workload("table", (16, 64, 64, 26), 16_000, 1.6, lesson=1, rate=0.001, batch=32),
    Workload("mnist", (784, 128, 10), 12_800, 1.5, lesson=1, rate=0.001, batch=128),
]
