"""The convolutional networks that PyTorch has trained for the record, and how both sides start."""

import numpy as np

ROWS, BATCH, EPOCHS, CLASSES = 18, 4, 10, 3  # 50 steps, of which each fifth has two pictures
MOMENTUM, ADAM = "momentum(rate = 0.05, momentum = 0.9)", "adam(rate = 0.01)"

# A shape, the layers and an optimiser. Adam would magnify rounding in the bias before a batch_norm.
CASES = {
    "lenet": (
        (11, 12, 1),
        "layer conv(3) relu; layer max_pool(2); layer conv(5, size = 2) relu; layer max_pool(2)",
        ADAM,
    ),
    "strides": (
        (8, 9, 3),
        "layer conv(5, size = [2, 3], stride = [2, 1], padding = same) tanh;"
        "layer conv(2, stride = 2, padding = same) tanh; layer average_pool([1, 2])",
        ADAM,
    ),
    "residual": (
        (5, 4, 2),
        "layer conv(4, padding = same) relu as a; layer conv(4, padding = same);"
        "layer batch_norm as b; layer add relu from a, b; layer average_pool(all)",
        MOMENTUM,
    ),
    "signal": (
        (1, 20, 3),
        "layer conv(6, size = 4, stride = 2); layer batch_norm(momentum = 0.3) tanh;"
        "layer max_pool(3); hidden 4 tanh; layer batch_norm(epsilon = 0.1)",
        MOMENTUM,
    ),
    "ties": (
        (6, 6, 1),
        "layer conv(2, size = 1); layer conv(2, size = 2); layer max_pool(2)",
        ADAM,
    ),
}


def make_pictures(shape):
    """Bytes with a blank margin, in which a pooling's values tie."""
    pixels = np.random.RandomState(0).randint(0, 256, (ROWS, *shape))
    pixels[:, :, :3] = 0
    pixels[:, 0, 0] = np.arange(ROWS)[:, None]
    return pixels, np.arange(ROWS) % CLASSES


def first_values(name, shape):
    """Returns a parameter's starting values, in nnspec's layout."""
    if name in ("means", "variances"):
        return np.full(shape, float(name == "variances"))
    return np.random.RandomState(sum(shape)).uniform(-0.5, 0.5, shape) + (name == "gains")
