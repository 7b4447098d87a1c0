"""Records what PyTorch computes into pytorch.json, so that the tests need no PyTorch.

Run it with the benchmark group installed: `python tests/plugins/record_pytorch.py`.
"""

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler, swa_utils

STEPS, ROWS, BATCH = 50, 10, 2
POINTS = [-100, -20, -3, -0.5, 0, 1e-3, 0.5, 3, 20, 100]
CATEGORIES = {"town": [0, 1, 2, 1, 0, 3, 3, 2, 0, 1], "shop": [0, 1, 1, 0, 1, 0, 0, 1, 1, 1]}
MASK = [[1, 0, 1], [0, 1, 1], [1, 1, 0]]


class Lion(optim.Optimizer):
    """Algorithm 2 of Chen et al. (2023). PyTorch has none."""

    def __init__(self, weights, lr=0.0003, betas=(0.9, 0.99), decay=0):
        super().__init__(weights, {"lr": lr})
        self.betas, self.decay = betas, decay

    @torch.no_grad()
    def step(self):
        [group] = self.param_groups
        for w in group["params"]:
            m = self.state[w].setdefault("m", torch.zeros_like(w))
            w -= group["lr"] * (w.grad.lerp(m, self.betas[0]).sign() + self.decay * w)
            m.lerp_(w.grad, 1 - self.betas[1])


class Lamb(optim.Optimizer):
    """Algorithm 2 of You et al. (2020), with the identity as φ. PyTorch has none."""

    def __init__(self, weights, lr=0.01, betas=(0.9, 0.999), eps=1e-6, decay=0.01):
        super().__init__(weights, {"lr": lr})
        self.betas, self.eps, self.decay, self.steps = betas, eps, decay, 0

    @torch.no_grad()
    def step(self):
        [group], (beta1, beta2) = self.param_groups, self.betas
        self.steps += 1
        for w in group["params"]:
            m, v = (self.state[w].setdefault(key, torch.zeros_like(w)) for key in "mv")
            m.lerp_(w.grad, 1 - beta1)
            v.lerp_(w.grad**2, 1 - beta2)
            root = (v / (1 - beta2**self.steps)).sqrt()
            u = m / (1 - beta1**self.steps) / (root + self.eps) + self.decay * w
            w -= group["lr"] * (w.norm() / u.norm() if w.any() and u.any() else 1) * u


class Muon:
    """PyTorch's Muon for matrices, which is all that it takes, and its AdamW for the rest."""

    def __init__(self, weights, lr=0.003, weight_decay=0.01, momentum=0.95, **adam):
        both = {"lr": lr, "weight_decay": weight_decay}
        matrices, rest = [w for w in weights if w.ndim == 2], [w for w in weights if w.ndim != 2]
        self.muon = optim.Muon(matrices, momentum=momentum, adjust_lr_fn="match_rms_adamw", **both)
        self.adamw = optim.AdamW(rest, **both, **adam)

    def step(self):
        # It would round to three digits before it orthogonalises.
        with patch.object(torch.Tensor, "bfloat16", torch.Tensor.clone):
            self.muon.step()
        self.adamw.step()


ACTIVATIONS = {
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "lecun_tanh": lambda x: 1.7159 * torch.tanh(2 * x / 3),
    "linear": torch.clone,
    "exp": lambda x: torch.where(x <= 30, x.exp(), np.exp(30) * (x - 29)),
    "elliott": functional.softsign,
    "relu": functional.relu,
    "leaky_relu": functional.leaky_relu,
    "elu": functional.elu,
    "selu": functional.selu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "mish": functional.mish,
    "softplus": partial(functional.softplus, threshold=500),
}

OPTIMISERS = {
    "plain(rate = 0.1)": partial(optim.SGD, lr=0.1),
    "momentum(rate = 0.05, momentum = 0.8)": partial(optim.SGD, lr=0.05, momentum=0.8),
    # At a constant rate, the filter is ordinary momentum at (1 - momentum) times the rate.
    "smoothed_momentum(rate = 0.5, momentum = 0.8)": partial(optim.SGD, lr=0.1, momentum=0.8),
    "nesterov(rate = 0.05)": partial(optim.SGD, lr=0.05, momentum=0.9, nesterov=True),
    "adagrad": optim.Adagrad,
    "rmsprop": optim.RMSprop,
    "adam": optim.Adam,
    "adam(rate = 0.04, beta1 = 0.8, beta2 = 0.95, epsilon = 0.01)": partial(
        optim.Adam, lr=0.04, betas=(0.8, 0.95), eps=0.01
    ),
    "adamw": optim.AdamW,
    "adamw(rate = 0.02, decay = 0.3)": partial(optim.AdamW, lr=0.02, weight_decay=0.3),
    "lion": Lion,
    "lion(rate = 0.02, beta1 = 0.7, beta2 = 0.9, decay = 0.3)": partial(
        Lion, lr=0.02, betas=(0.7, 0.9), decay=0.3
    ),
    "lamb": Lamb,
    "lamb(rate = 0.03, beta1 = 0.8, beta2 = 0.95, epsilon = 0.01, decay = 0.3)": partial(
        Lamb, lr=0.03, betas=(0.8, 0.95), eps=0.01, decay=0.3
    ),
    "muon": Muon,
    "muon(rate = 0.02, momentum = 0.8, beta1 = 0.7, beta2 = 0.9, epsilon = 0.01, decay = 0.3)": (
        partial(Muon, lr=0.02, momentum=0.8, betas=(0.7, 0.9), eps=0.01, weight_decay=0.3)
    ),
}

# Each schedule, and the number of steps between its changes.
SCHEDULES = {
    "linear(final = 0.2)": (
        partial(lr_scheduler.LinearLR, start_factor=1, end_factor=0.2, total_iters=STEPS),
        1,
    ),
    "cosine(final = 0.1)": (partial(lr_scheduler.CosineAnnealingLR, T_max=STEPS, eta_min=0.01), 1),
    "exponential(factor = 0.8)": (partial(lr_scheduler.ExponentialLR, gamma=0.8), ROWS // BATCH),
    "step(every = 3)": (partial(lr_scheduler.StepLR, step_size=3, gamma=0.5), ROWS // BATCH),
}

# Each loss, the output's function, and what PyTorch makes of the output's net input.
LOSSES = [
    ("sse", "linear", lambda net, y: functional.mse_loss(net, y, reduction="sum") / 2),
    ("mae", "linear", functional.l1_loss),
    ("huber(delta = 0.4)", "linear", partial(functional.huber_loss, delta=0.4)),
    ("cross_entropy", "softmax", lambda net, y: functional.cross_entropy(net, y.argmax(1))),
    (
        "cross_entropy(smoothing = 0.2)",
        "softmax",
        lambda net, y: functional.cross_entropy(net, y.argmax(1), label_smoothing=0.2),
    ),
    ("quantile(0.9)", "linear", lambda net, y: ((y - net) * (0.9 - (y < net).double())).mean()),
    ("poisson", "exp", lambda net, y: functional.poisson_nll_loss(net, (4 * y).abs().floor())),
    (
        "poisson",
        "softplus",
        lambda net, y: functional.poisson_nll_loss(
            functional.softplus(net), (4 * y).abs().floor(), log_input=False, eps=0
        ),
    ),
]

random = np.random.default_rng(0)
INPUTS, TARGETS, *START = (
    random.uniform(-1, 1, shape).round(2)
    for shape in [(ROWS, 3), (ROWS, 2), (3, 3), (3,), (2, 3), (2,)]
)


@dataclass
class Layer:
    """A line of a spec, and what it computes from a batch and its parameters."""

    line: str
    start: dict  # in the order in which a model keeps them
    forward: object
    frozen: tuple = ()


def drawn(**shapes):
    return {name: random.uniform(-1, 1, shape).round(2) for name, shape in shapes.items()}


def dense(line, weights, biases, function=torch.clone, more="", mask=1, frozen=()):
    def forward(x, w, b, *learned):
        return function(functional.linear(x, w * torch.tensor(mask), b), *learned)

    line += f" {{ weights {weights.tolist()}; biases {biases.tolist()}; {more} }}"
    return Layer(line, {"weights": weights * mask, "biases": biases}, forward, frozen)


def hidden(more="", **options):
    return dense("hidden 3 tanh", *START[:2], torch.tanh, more, **options)


def prelu():
    layer = dense("hidden 3 prelu(slope = 0.3)", *START[:2], functional.prelu)
    layer.start["slope"] = np.full(3, 0.3)
    return layer


def layer_norm(more="", epsilon=None, frozen=()):
    call, options = (f"(epsilon = {epsilon})", {"eps": epsilon}) if epsilon else ("", {})
    return Layer(
        f"layer layer_norm{call} {more}",
        drawn(gains=3, biases=3),
        lambda x, gains, biases: functional.layer_norm(x, [3], gains, biases, **options),
        frozen,
    )


def scale(more=""):
    return Layer(f"layer scale {more}", drawn(factors=3), torch.mul)


def radial_basis():
    def forward(x, centres, log_widths):
        return torch.exp(-(torch.cdist(x, centres) ** 2) / (2 * 3 * log_widths.exp() ** 2))

    return Layer("layer radial_basis(4)", drawn(centres=(4, 3), log_widths=4), forward)


def maxout():
    def forward(x, weights, biases):
        return functional.linear(x, weights, biases).unflatten(1, (3, 2)).amax(1)

    return Layer("layer maxout(2, pieces = 3)", drawn(weights=(6, 3), biases=6), forward)


def glu():
    def forward(x, weights, biases):
        return functional.glu(functional.linear(x, weights, biases))

    return Layer("layer glu(4)", drawn(weights=(8, 3), biases=8), forward)


def embedding():
    def forward(codes, table):
        return functional.embedding_bag(codes + torch.tensor([0, 4]), table.T, mode="sum")

    return Layer("layer embedding(3)", drawn(table=(3, 6)), forward)


def periodic():
    """The embedding PLR of Gorishniy et al. (2022)."""

    def forward(x, frequencies, weights, biases):
        angles = math.tau * torch.einsum("ri,fi->rif", x, frequencies)
        waves = torch.cat([angles.cos(), angles.sin()], dim=2)
        return functional.relu(torch.einsum("riw,uwi->rui", waves, weights).flatten(1) + biases)

    start = drawn(frequencies=(2, 3), weights=(2, 4, 3), biases=6)
    return Layer("layer periodic(2, frequencies = 2)", start, forward)


def train(
    layers, inputs, optimiser, loss, batch,
    schedule=None, every=1, decay=0, clip=None, l1=0, first_l1=0, average=None,
):  # fmt: skip
    """The weights after 50 steps, as one list. `first_l1` is the first layer's own pull."""
    parts = [
        [nn.Parameter(torch.tensor(x), name not in layer.frozen) for name, x in layer.start.items()]
        for layer in layers
    ]
    weights = nn.ParameterList(w for part in parts for w in part)
    free = [w for w in weights if w.requires_grad]
    matrices, rest = [w for w in free if w.ndim > 1], [w for w in free if w.ndim == 1]
    pulls = dict.fromkeys(matrices, l1) | dict.fromkeys(parts[0] if first_l1 else (), first_l1)
    groups = [{"params": matrices, "weight_decay": decay}, {"params": rest}]
    stepper = optimiser(groups if decay else free)
    scheduler = schedule and schedule(stepper)
    mean = swa_utils.AveragedModel(
        weights, multi_avg_fn=swa_utils.get_ema_multi_avg_fn(average or 0)
    )
    mean.update_parameters(weights)
    for step in range(STEPS):
        rows = slice(step * batch % ROWS, step * batch % ROWS + batch)
        x = torch.tensor(inputs[rows])
        for layer, part in zip(layers, parts, strict=True):
            x = layer.forward(x, *part)
        weights.zero_grad()
        loss(x, torch.tensor(TARGETS[rows])).backward()
        if clip:
            clip_exactly(free, clip)
        stepper.step()
        for w, pull in pulls.items():
            if pull:
                w.data = functional.softshrink(w.data, pull * stepper.param_groups[0]["lr"])
        mean.update_parameters(weights)
        if scheduler and (step + 1) % every == 0:
            scheduler.step()
    return nn.utils.parameters_to_vector(mean.module if average else weights).tolist()


def clip_exactly(weights, most):
    """`clip_grad_norm_`, less the 1e-6 that it adds to the norm."""
    norm = nn.utils.get_total_norm([w.grad for w in weights])
    nn.utils.clip_grads_with_norm_(weights, most, norm - 1e-6)


def run(
    settings, optimiser, layers=None, loss=("mse", "linear", functional.mse_loss), batch=BATCH,
    categories=False, **options,
):  # fmt: skip
    """A spec's parts, and the weights that it must reach. By default it is a 3-3-2 tanh network."""
    title = "".join(f"{each.line.partition(' { weights')[0].strip()}; " for each in layers or ())
    layers, (name, output, function) = layers or [hidden()], loss
    inputs = np.array(list(CATEGORIES.values())).T if categories else INPUTS
    x = torch.tensor(inputs)
    for layer in layers:
        x = layer.forward(x, *map(torch.tensor, layer.start.values()))
    layers = [*layers, dense(f"output {output}", np.resize(START[2], (2, x.shape[1])), START[3])]
    return {
        "title": f"{title}{settings}; loss {name}",
        "network": [layer.line for layer in layers],
        "starts": {
            called[1]: {name: x.tolist() for name, x in layer.start.items()}
            for layer in layers
            if (called := re.match(r"layer (\w+)", layer.line))
        },
        "categories": categories,
        "train": f"optimiser {settings}; loss {name}",
        "output": output,
        "batch": batch,
        "epochs": STEPS * batch // ROWS,
        "weights": train(layers, inputs, optimiser, function, batch, **options),
    }


def runs():
    plain = partial(run, "plain(rate = 0.1)", sgd := partial(optim.SGD, lr=0.1))
    for name, optimiser in OPTIMISERS.items():
        yield run(name, optimiser)
    yield run("rprop(step = 0.01)", optim.Rprop, batch=ROWS)
    yield run("adam; decay 0.1", optim.Adam, decay=0.1)
    for name, (schedule, every) in SCHEDULES.items():
        yield run(f"plain(rate = 0.1); schedule {name}", sgd, schedule=schedule, every=every)
    for loss in LOSSES:
        yield plain(loss=loss)

    # Each layer stands above another, so that the gradient that it passes back counts too.
    yield plain([hidden(), prelu()])
    for layer in (layer_norm(), scale(), radial_basis(), maxout(), glu(), periodic()):
        yield plain([hidden(), layer])
    yield plain([embedding(), hidden()], categories=True)
    yield run("adam", optim.Adam, [embedding(), hidden()], categories=True)

    # Parameters of one, two and three axes, and matrices both tall and wide.
    mixed = [prelu(), layer_norm(epsilon=0.1), periodic()]
    yield run("plain(rate = 0.1); decay 0.1; l1 0.02", sgd, mixed, decay=0.1, l1=0.02)
    yield run("muon", Muon, mixed)
    yield run("muon", Muon, [embedding(), glu()], categories=True)

    yield run("plain(rate = 0.1); clip 0.9", sgd, clip=0.9)
    yield run("plain(rate = 0.1); average 0.9", sgd, average=0.9)
    yield run("plain(rate = 0.1); l1 0.1", sgd, l1=0.1)
    yield run(
        "plain(rate = 0.1); l1 0.02", sgd, [scale("{ l1 0.1 }"), hidden()], l1=0.02, first_l1=0.1
    )
    yield run(
        "adam(rate = 0.1); schedule cosine(final = 0.1); clip 0.5; decay 0.1; l1 0.1; average 0.8",
        partial(optim.Adam, lr=0.1),
        schedule=SCHEDULES["cosine(final = 0.1)"][0],
        clip=0.5, decay=0.1, l1=0.1, average=0.8,
    )  # fmt: skip

    # What is frozen or masked takes no part in a norm. LAMB's biases may start with a norm of 0.
    partly_fixed = [
        hidden(f"mask {MASK}; freeze biases", mask=MASK, frozen=["biases"]),
        dense("hidden 3 tanh", START[0], np.zeros(3), torch.tanh, "freeze weights", 1, ["weights"]),
        layer_norm("{ freeze weights }", frozen=["gains", "biases"]),
    ]
    yield run("plain(rate = 0.1); clip 0.3", sgd, partly_fixed, clip=0.3)
    yield run("lamb; clip 0.3", Lamb, partly_fixed, clip=0.3)


def curve(function):
    x = torch.tensor(POINTS, dtype=torch.float64, requires_grad=True)
    values = function(x)
    values.sum().backward()
    return {"value": values.tolist(), "slope": x.grad.tolist()}


if __name__ == "__main__":
    record = {
        "torch": torch.__version__,
        "points": POINTS,
        "activations": {name: curve(function) for name, function in ACTIVATIONS.items()},
        "inputs": INPUTS.tolist(),
        "targets": TARGETS.tolist(),
        "categories": CATEGORIES,
        "runs": list(runs()),
    }
    Path(__file__).with_name("pytorch.json").write_text(json.dumps(record) + "\n")
