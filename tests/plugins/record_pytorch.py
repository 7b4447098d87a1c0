"""Records what PyTorch computes into pytorch.json, so that the tests need no PyTorch.

Run it with the benchmark group installed: `python tests/plugins/record_pytorch.py`.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

STEPS, ROWS, BATCH = 50, 10, 2
POINTS = [-100, -20, -3, -0.5, 0, 1e-3, 0.5, 3, 20, 100]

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


def train(optimiser, loss=functional.mse_loss, batch=BATCH, schedule=None, every=1, decay=0):
    """The weights of a 3-3-2 tanh network after 50 steps, as one list."""
    weights = [nn.Parameter(torch.tensor(values)) for values in START]
    groups = [{"params": weights[0::2], "weight_decay": decay}, {"params": weights[1::2]}]
    stepper = optimiser(groups if decay else weights)
    scheduler = schedule and schedule(stepper)
    for step in range(STEPS):
        rows = slice(step * batch % ROWS, step * batch % ROWS + batch)
        hidden = torch.tanh(functional.linear(torch.tensor(INPUTS[rows]), *weights[:2]))
        stepper.zero_grad()
        loss(functional.linear(hidden, *weights[2:]), torch.tensor(TARGETS[rows])).backward()
        stepper.step()
        if scheduler and (step + 1) % every == 0:
            scheduler.step()
    return nn.utils.parameters_to_vector(weights).tolist()


def run(settings, weights, loss="mse", output="linear", batch=BATCH):
    statements = f"{settings}; loss {loss}"
    epochs = STEPS * batch // ROWS
    return {
        "train": statements,
        "output": output,
        "batch": batch,
        "epochs": epochs,
        "weights": weights,
    }


def runs():
    plain = partial(optim.SGD, lr=0.1)
    for name, optimiser in OPTIMISERS.items():
        yield run(f"optimiser {name}", train(optimiser))
    yield run("optimiser rprop(step = 0.01)", train(optim.Rprop, batch=ROWS), batch=ROWS)
    yield run("optimiser adam; decay 0.1", train(optim.Adam, decay=0.1))
    for name, (schedule, every) in SCHEDULES.items():
        weights = train(plain, schedule=schedule, every=every)
        yield run(f"optimiser plain(rate = 0.1); schedule {name}", weights)
    for name, output, loss in LOSSES:
        yield run("optimiser plain(rate = 0.1)", train(plain, loss), name, output)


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
        "start": [values.tolist() for values in START],
        "runs": list(runs()),
    }
    Path(__file__).with_name("pytorch.json").write_text(json.dumps(record) + "\n")
