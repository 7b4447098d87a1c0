"""JAX: `jit` over `scan`, and `vmap` for restarts. The quickest of several forms is used.

The loop is unrolled or not. One-hot inputs are multiplied or looked up, and under plain descent a
look-up updates only the rows that it read.
"""

import time
from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.xla_metadata import set_xla_metadata

WITHOUT_LIBRARY = {"xla_cpu_experimental_ynn_fusion_type": ""}  # which one kernel cannot call


def _nets(workload, layers, x):
    """With indexes for inputs, the first layer is a look-up."""
    for depth, (matrix, biases) in enumerate(layers):
        if depth:
            x = jax.nn.sigmoid(x) if workload.is_classic else jax.nn.relu(x)
        x = (matrix[x].sum(axis=-2) if x.dtype == jnp.int32 else x @ matrix) + biases
    return x


def _loss(layers, workload, x, target, forward=_nets):
    nets = forward(workload, layers, x)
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


def _moments(first, second, slopes):
    return (
        jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, first, slopes),
        jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, second, slopes),
    )


def _step(workload, state, example):
    layers, first, second, count = state
    rate, each = workload.rate, jax.tree.map
    if workload.is_classic and not workload.momentum and example[0].dtype == jnp.int32:
        return _sparse_descent(workload, layers, *example), first, second, count
    slopes = jax.grad(_loss)(layers, workload, *example)
    if not workload.is_classic:
        count += 1
        first, second = _moments(first, second, slopes)
        size, spread = rate / (1 - 0.9**count), 1 / (1 - 0.999**count)
        changes = each(lambda m, v: -size * m / (jnp.sqrt(v * spread) + 1e-8), first, second)
    elif workload.momentum:
        changes = first = each(lambda m, g: workload.momentum * m - rate * g, first, slopes)
    else:
        changes = each(lambda g: -rate * g, slopes)
    return each(jnp.add, layers, changes), first, second, count


def _normalised_nets(workload, layers, x):
    """Each hidden layer has PReLU, and then layer normalisation."""
    *hidden, (last, last_biases) = layers
    for matrix, biases, slopes, gains, shifts in hidden:
        x = x @ matrix + biases
        x = jnp.where(x > 0, x, slopes * x)
        x = x - x.mean(-1, keepdims=True)
        x = x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5) * gains + shifts
    return x @ last + last_biases


def _lamb_step(workload, state, example):
    layers, first, second, count = state
    slopes = jax.grad(_loss)(layers, workload, *example, _normalised_nets)
    count += 1
    first, second = _moments(first, second, slopes)
    size, spread = 1 / (1 - 0.9**count), 1 / (1 - 0.999**count)

    def moved(weight, m, v):
        step = size * m / (jnp.sqrt(v * spread) + 1e-6) + 0.01 * weight
        above, below = jnp.vdot(weight, weight), jnp.vdot(step, step)
        trust = jnp.where((above > 0) & (below > 0), jnp.sqrt(above / below), 1.0)
        return weight - workload.rate * trust * step

    return jax.tree.map(moved, layers, first, second), first, second, count


def _as_one_kernel(function):
    """XLA does this by itself only for tiny loops. In others, it dispatches each operation."""
    inner = jax.jit(function)
    return lambda *inputs: set_xla_metadata(
        inner(*inputs), xla_cpu_small_call="true", inlineable="false"
    )


class Jax:
    name, is_one_kernel = "JAX", False
    nets, step = staticmethod(_nets), staticmethod(_step)

    def __init__(self, workload):
        self.workload, self.networks = workload, workload.networks
        starts = [self.start(seed) for seed in range(self.networks)]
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

    def start(self, seed):
        return self.workload.first_weights(seed)

    def _compile(self, inputs, unroll):
        workload = self.workload
        shape = (-1,) if workload.batch == 1 else (-1, workload.batch)
        data = tuple(jnp.asarray(x.reshape(*shape, x.shape[1])) for x in (inputs, workload.data[1]))

        def train(layers, data, epochs):
            def epoch(_, state):
                return jax.lax.scan(
                    lambda s, x: (self.step(workload, s, x), None), state, data, unroll=unroll
                )[0]

            zeros = jax.tree.map(jnp.zeros_like, layers)
            return jax.lax.fori_loop(0, epochs, epoch, (layers, zeros, zeros, 0.0))[0]

        function = jax.vmap(train, (0, None, None)) if self.networks > 1 else train
        function = _as_one_kernel(function) if self.is_one_kernel else function
        options = WITHOUT_LIBRARY if self.is_one_kernel else {}
        began = time.perf_counter()
        compiled = jax.jit(function).lower(self.first, data, 1).compile(options)
        return compiled, data, time.perf_counter() - began

    def train(self, epochs):
        compiled, data, _ = self.form
        began = time.perf_counter()
        self.layers = jax.block_until_ready(compiled(self.first, data, epochs))
        return time.perf_counter() - began

    def outputs(self):
        layers = jax.tree.map(lambda x: x[0], self.layers) if self.networks > 1 else self.layers
        nets = self.nets(self.workload, layers, self.workload.data[0])
        return np.asarray(
            jax.nn.sigmoid(nets) if self.workload.is_classic else jax.nn.softmax(nets)
        )


class NormalisedJax(Jax):
    """With what own_plugins.py has: PReLU, layer normalisation and LAMB."""

    nets, step = staticmethod(_normalised_nets), staticmethod(_lamb_step)

    def start(self, seed):
        *hidden, output = super().start(seed)
        return [*((w, b, b + 0.25, b + 1, b) for w, b in hidden), output]  # `b` is zeros


class OneKernelJax(NormalisedJax):
    """With XLA's experimental flags, which compile the whole loop as one kernel."""

    name, is_one_kernel = "JAX, one kernel", True
