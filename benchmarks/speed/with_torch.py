"""PyTorch, with fused optimisers and flushed denormals, on the quicker number of threads."""

import os
import time

import torch


class Torch:
    name = "PyTorch"
    compile_seconds = 0.0
    networks = 1

    def __init__(self, workload):
        if workload.networks > 1:
            raise NotImplementedError("far behind on one network")
        self.workload = workload
        self.inputs, self.targets = map(torch.from_numpy, workload.data[:2])
        times = {}
        for threads in {1, os.cpu_count()}:
            self.threads = threads
            times[threads] = min(self.train(1) for _ in range(2))
        self.threads = min(times, key=times.get)

    def _nets(self, x):
        for depth, (matrix, biases) in enumerate(self.layers):
            if depth:
                x = x.sigmoid() if self.workload.is_classic else x.relu()
            x = torch.addmm(biases, x, matrix)
        return x

    def train(self, epochs):
        w = self.workload
        torch.set_num_threads(self.threads)
        torch.set_flush_denormal(True)
        self.layers = [
            [torch.tensor(x, requires_grad=True) for x in pair] for pair in w.first_weights()
        ]
        weights = [x for pair in self.layers for x in pair]
        if w.is_classic:
            optimiser = torch.optim.SGD(weights, w.rate, w.momentum, fused=True)
        else:
            optimiser = torch.optim.Adam(weights, w.rate, fused=True)
        batches = list(zip(self.inputs.split(w.batch), self.targets.split(w.batch), strict=True))
        began = time.perf_counter()
        for x, target in batches * epochs:
            optimiser.zero_grad()
            if w.is_classic:
                (0.5 * (target - self._nets(x).sigmoid()).square().sum()).backward()
            else:
                torch.nn.functional.cross_entropy(self._nets(x), target).backward()
            optimiser.step()
        seconds = time.perf_counter() - began
        torch.set_flush_denormal(False)  # the other contenders share this thread
        return seconds

    def outputs(self):
        nets = self._nets(self.inputs).detach()
        return (nets.sigmoid() if self.workload.is_classic else nets.softmax(1)).numpy()
