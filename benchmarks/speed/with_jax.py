"""JAX: `jit` over `scan`, and `vmap` for restarts. The quickest of several forms is used."""

import time
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np


def _nets(workload, layers, x):
    """With indexes for inputs, the first layer is a look-up."""
    for depth, (matrix, biases) in enumerate(layers):
        if depth:
            x = jax.nn.sigmoid(x) if workload.is_classic else jax.nn.relu(x)
        x = (matrix[x].sum(axis=-2) if x.dtype == jnp.int32 else x @ matrix) + biases
    return x


def _loss(layers, workload, x, target):
    nets = _nets(workload, layers, x)
    if workload.is_classic:
        return 0.5 * jnp.square(target - jax.nn.sigmoid(nets)).sum()
    return -(target * jax.nn.log_softmax(nets)).sum() / workload.batch


def _sparse_descent(workload, layers, x, target):
    """Plain descent that touches only the rows that were looked up."""
    (matrix, biases), *rest = layers
    picked = [(matrix[x], biases), *rest]
    slopes = jax.grad(_loss)(picked, workload, jnp.arange(len(x)), target)
    moved = jax.tree.map(lambda w, g: w - workload.rate * g, picked, slopes)
    return [(matrix.at[x].set(moved[0][0], unique_indices=True), moved[0][1]), *moved[1:]]


def _step(workload, state, example):
    layers, first, second, count = state
    rate, each = workload.rate, jax.tree.map
    if workload.is_classic and not workload.momentum and example[0].dtype == jnp.int32:
        return _sparse_descent(workload, layers, *example), first, second, count
    slopes = jax.grad(_loss)(layers, workload, *example)
    if not workload.is_classic:
        count += 1
        first = each(lambda m, g: 0.9 * m + 0.1 * g, first, slopes)
        second = each(lambda v, g: 0.999 * v + 0.001 * g * g, second, slopes)
        size, spread = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
        changes = each(lambda m, v: -size * m / (jnp.sqrt(v * spread) + 1e-8), first, second)
    elif workload.momentum:
        changes = first = each(lambda m, g: workload.momentum * m - rate * g, first, slopes)
    else:
        changes = each(lambda g: -rate * g, slopes)
    return each(jnp.add, layers, changes), first, second, count


class Jax:
    name = "JAX"

    def __init__(self, workload):
        self.workload, self.networks = workload, workload.networks
        starts = [workload.first_weights(seed) for seed in range(self.networks)]
        self.first = (
            jax.tree.map(lambda *parts: jnp.stack(parts), *starts)
            if self.networks > 1
            else starts[0]
        )
        inputs, _, indexes = workload.data
        forms = product([inputs] if indexes is None else [inputs, np.int32(indexes)], [1, 4])
        epochs = max(1, 40_000 // (workload.rows * self.networks))
        timed = []
        for form in forms:
            self.form = self._compile(*form)
            timed.append((min(self.train(epochs) for _ in range(3)), self.form))
        self.form = min(timed, key=lambda pair: pair[0])[1]
        self.compile_seconds = self.form[2]

    def _compile(self, inputs, unroll):
        workload = self.workload
        shape = (-1,) if workload.is_classic else (-1, workload.batch)
        data = tuple(jnp.asarray(x.reshape(*shape, x.shape[1])) for x in (inputs, workload.data[1]))

        def train(layers, data, epochs):
            def epoch(_, state):
                return jax.lax.scan(
                    lambda s, x: (_step(workload, s, x), None), state, data, unroll=unroll
                )[0]

            zeros = jax.tree.map(jnp.zeros_like, layers)
            return jax.lax.fori_loop(0, epochs, epoch, (layers, zeros, zeros, 0.0))[0]

        function = jax.vmap(train, (0, None, None)) if self.networks > 1 else train
        began = time.perf_counter()
        compiled = jax.jit(function).lower(self.first, data, 1).compile()
        return compiled, data, time.perf_counter() - began

    def train(self, epochs):
        compiled, data, _ = self.form
        began = time.perf_counter()
        self.layers = jax.block_until_ready(compiled(self.first, data, epochs))
        return time.perf_counter() - began

    def outputs(self):
        layers = jax.tree.map(lambda x: x[0], self.layers) if self.networks > 1 else self.layers
        nets = _nets(self.workload, layers, self.workload.data[0])
        return np.asarray(
            jax.nn.sigmoid(nets) if self.workload.is_classic else jax.nn.softmax(nets)
        )
