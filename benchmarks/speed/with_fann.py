"""FANN (Debian's libfann-dev) through ctypes. Its epoch loop is in C too.

Restarts get a thread for each core. FANN has no mini-batches, so it sits out those workloads.
"""

import ctypes
import ctypes.util
import os
import time
from concurrent.futures import ThreadPoolExecutor
from ctypes import POINTER, c_float, c_uint, c_void_p
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

SIGMOID, INCREMENTAL, LINEAR_ERROR = 3, 0, 0


class Fann:
    name = "FANN"
    compile_seconds = 0.0

    def __init__(self, workload):
        if not workload.is_classic:
            raise NotImplementedError("FANN has neither mini-batches nor Adam")
        found = ctypes.util.find_library("floatfann")
        if not found:
            raise ImportError("libfloatfann")
        self.workload, self.library = workload, ctypes.CDLL(found)
        self.library.fann_create_standard_array.restype = c_void_p
        self.library.fann_read_train_from_file.restype = c_void_p
        self.library.fann_run.restype = POINTER(c_float)
        self.data = self._read(*workload.data[:2])
        # Restarts do not interact, so one for each core shows their rate.
        self.networks = min(workload.networks, os.cpu_count())

    def _read(self, inputs, targets):
        lines = [f"{len(inputs)} {inputs.shape[1]} {targets.shape[1]}"]
        lines += [
            " ".join(map(str, row)) for pair in zip(inputs, targets, strict=True) for row in pair
        ]
        with TemporaryDirectory() as folder:
            path = Path(folder, "rows")
            path.write_text("\n".join(lines) + "\n")
            return c_void_p(self.library.fann_read_train_from_file(bytes(path)))

    def _network(self):
        fann, sizes = self.library, self.workload.sizes
        network = c_void_p(
            fann.fann_create_standard_array(len(sizes), (c_uint * len(sizes))(*sizes))
        )
        fann.fann_set_activation_function_hidden(network, SIGMOID)
        fann.fann_set_activation_function_output(network, SIGMOID)
        fann.fann_set_training_algorithm(network, INCREMENTAL)
        fann.fann_set_train_error_function(network, LINEAR_ERROR)
        fann.fann_set_learning_rate(network, c_float(self.workload.rate))
        fann.fann_set_learning_momentum(network, c_float(self.workload.momentum))
        ctypes.CDLL(None).srand(1)
        fann.fann_randomize_weights(network, c_float(-0.5), c_float(0.5))
        return network

    def train(self, epochs):
        def run(network):
            self.library.fann_train_on_data(network, self.data, epochs, 0, c_float(-1))

        self.trained = [self._network() for _ in range(self.networks)]
        with ThreadPoolExecutor(self.networks) as pool:
            began = time.perf_counter()
            list(pool.map(run, self.trained))
            return time.perf_counter() - began

    def outputs(self):
        run, units = self.library.fann_run, self.workload.sizes[-1]
        rows = self.workload.data[0]
        return np.array([run(self.trained[0], c_void_p(row.ctypes.data))[:units] for row in rows])
