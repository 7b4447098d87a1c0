"""Convolutional networks beside PyTorch, JAX and onnxruntime, in microseconds for each image.

    python benchmarks/images.py [--parts train predict augment mnist] [--networks lenet ...]

Training is at batch 64 with Adam, on random pictures, with compiling left out. PyTorch has the
quicker of its two memory formats. The limit is the multiplications at the rate of NumPy's best
matrix product. onnxruntime runs PyTorch's export of the same network, on one thread or on
all, whichever is quicker. Every measurement has a process of its own, and all the cores.
`mnist` times whole commands on the data in `../shared`.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

SHARED = Path(__file__).parents[2] / "shared"
BATCH, CLASSES, REPEATS = 64, 10, 5
AUGMENT = "augment shift(pixels = 2), rotate(degrees = 10)"


class Conv(NamedTuple):
    """A convolution with relu, and then any max pooling."""

    filters: int
    size: int = 3
    padding: str = "valid"
    pool: int = 2
    is_normalised: bool = False


class Workload(NamedTuple):
    shape: tuple[int, int, int]
    convolutions: list[Conv]
    hidden: list[int]
    images: int

    def data(self) -> tuple[np.ndarray, np.ndarray]:
        pixels = np.random.default_rng(0).random((self.images, *self.shape), np.float32)
        return pixels, np.arange(self.images) % CLASSES

    def matrices(self) -> list[tuple[int, int, int]]:
        """Gives each layer's positions, fan-in and units."""
        (height, width, channels), matrices = self.shape, []
        for conv in self.convolutions:
            lost = conv.size - 1 if conv.padding == "valid" else 0
            height, width = height - lost, width - lost
            matrices.append((height * width, conv.size**2 * channels, conv.filters))
            height, width, channels = height // conv.pool, width // conv.pool, conv.filters
        sizes = [height * width * channels, *self.hidden, CLASSES]
        return matrices + [(1, fan_in, units) for fan_in, units in pairwise(sizes)]


WORKLOADS = {
    "lenet": Workload((28, 28, 1), [Conv(6, 5), Conv(16, 5)], [120, 84], 8192),
    "colour": Workload((32, 32, 3), [Conv(32), Conv(64)], [128], 1024),
    "small": Workload((28, 28, 1), [Conv(8), Conv(16)], [32], 8192),
    "narrow": Workload((30, 32, 1), [Conv(4, 5), Conv(5, pool=1)], [20], 8192),
    "padded": Workload((16, 16, 3), [Conv(10, 3, "same"), Conv(20, 3, "same")], [64], 8192),
    "normalised": Workload(
        (28, 28, 1), [Conv(n, 3, "same", 2, True) for n in (16, 32)], [64], 2048
    ),
}


def best_seconds(call: Callable[[], object], calls: int = 1) -> float:
    """Returns the time of one call, from the quickest of several runs of `calls`."""
    times = []
    for _ in range(REPEATS + 1):
        began = time.perf_counter()
        for _ in range(calls):
            call()
        times.append((time.perf_counter() - began) / calls)
    return min(times[1:])


def compile_spec(workload: Workload, epochs: int, extra: str = "") -> Any:
    import nnspec

    lines = [f"shape {list(workload.shape)}"]
    for conv in workload.convolutions:
        line = f"layer conv({conv.filters}, size = {conv.size}, padding = {conv.padding})"
        lines.append(f"{line}; layer batch_norm relu" if conv.is_normalised else f"{line} relu")
        lines += [f"layer max_pool({conv.pool})"] * (conv.pool > 1)
    lines += [f"hidden {units} relu" for units in workload.hidden]
    pixels, labels = workload.data()
    columns = {f"p{n}": column for n, column in enumerate(pixels.reshape(len(labels), -1).T)}
    text = f"""
        predict label as class
        split {{ validation none; test none }}
        network {{ {"; ".join(lines)} }}
        train {{ optimiser adam; batch {BATCH}; restarts 1; {extra} }}
        stop when epoch >= {epochs}
    """
    return nnspec.compile(text, data=columns | {"label": labels})


def train_nnspec(workload: Workload, extra: str = "") -> float:
    """Times whole runs of two lengths, whose difference is the training alone."""
    short, long = (best_seconds(compile_spec(workload, epochs, extra).run) for epochs in (2, 10))
    return (long - short) / 8 / workload.images


def make_torch_network(workload: Workload) -> Any:
    from torch import nn

    layers, channels = [], workload.shape[2]
    for conv in workload.convolutions:
        layers.append(nn.Conv2d(channels, conv.filters, conv.size, padding=conv.padding))
        layers += [nn.BatchNorm2d(conv.filters)] * conv.is_normalised + [nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(conv.pool)] * (conv.pool > 1)
        channels = conv.filters
    layers.append(nn.Flatten())
    for _, fan_in, units in workload.matrices()[len(workload.convolutions) :]:
        layers += [nn.Linear(fan_in, units), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers[:-1])


def train_torch(workload: Workload) -> float:
    import torch

    torch.set_flush_denormal(True)
    pixels, labels = map(torch.from_numpy, workload.data())

    def measure(layout: Any) -> float:
        network = make_torch_network(workload).to(memory_format=layout)
        optimiser = torch.optim.Adam(network.parameters(), fused=True)
        pictures = pixels.permute(0, 3, 1, 2).clone(memory_format=layout)

        def epoch() -> None:
            for x, target in zip(pictures.split(BATCH), labels.split(BATCH), strict=True):
                optimiser.zero_grad()
                torch.nn.functional.cross_entropy(network(x), target).backward()
                optimiser.step()

        return best_seconds(epoch)

    return min(map(measure, [torch.contiguous_format, torch.channels_last])) / workload.images


def train_jax(workload: Workload) -> float:
    import jax
    import jax.numpy as jnp
    from jax.example_libraries.optimizers import adam

    def loss(layers: Any, x: Any, target: Any) -> Any:
        for conv, (matrix, biases, gains) in zip(workload.convolutions, layers, strict=False):
            kernels = matrix.reshape(conv.size, conv.size, -1, conv.filters)
            orders, pool = ("NHWC", "HWIO", "NHWC"), (1, conv.pool, conv.pool, 1)
            x = jax.lax.conv_general_dilated(x, kernels, (1, 1), conv.padding, None, None, orders)
            x = gains * jax.nn.standardize(x, (0, 1, 2)) if conv.is_normalised else x
            x = jax.lax.reduce_window(
                jax.nn.relu(x + biases), -jnp.inf, jax.lax.max, pool, pool, "VALID"
            )
        x = x.reshape(len(x), -1)
        for matrix, biases, _ in layers[len(workload.convolutions) :]:
            x = jax.nn.relu(net := x @ matrix + biases)
        return -jax.nn.log_softmax(net)[jnp.arange(len(x)), target].mean()

    start, update, weights_of = adam(0.001)
    step = jax.jit(
        lambda n, state, *batch: update(n, jax.grad(loss)(weights_of(state), *batch), state)
    )
    normal = np.random.default_rng(0).normal
    layers = [
        (normal(0, n**-0.5, (n, m)), np.zeros(m), np.ones(m)) for _, n, m in workload.matrices()
    ]
    first = start(jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), layers))
    parts = (jnp.split(jnp.asarray(x), workload.images // BATCH) for x in workload.data())
    batches = list(zip(*parts, strict=True))

    def epoch() -> None:
        state = first
        for number, batch in enumerate(batches):
            state = step(number, state, *batch)
        jax.block_until_ready(state)

    return best_seconds(epoch) / workload.images


def find_limit(workload: Workload) -> float:
    """Times the products alone: three for each layer, less the gradient of the picture itself."""
    first, *others = map(np.prod, workload.matrices())
    square = np.ones((1536, 1536), np.float32)
    return float(2 * first + 3 * sum(others)) * best_seconds(lambda: square @ square) / 1536**3


def time_predictions(predict: Callable[[np.ndarray], object], pixels: np.ndarray) -> list[float]:
    """Returns the time for each image, in bulk and alone."""
    bulk = best_seconds(partial(predict, pixels)) / len(pixels)
    return [bulk, best_seconds(partial(predict, pixels[:1]), 1000)]


def predict_nnspec(workload: Workload) -> list[float]:
    return time_predictions(compile_spec(workload, 1).run().model.predict, workload.data()[0])


def predict_onnxruntime(workload: Workload) -> list[float]:
    import onnxruntime
    import torch

    pixels, exported = workload.data()[0].transpose(0, 3, 1, 2).copy(), io.BytesIO()
    network = make_torch_network(workload).append(torch.nn.Softmax(1)).eval()
    options = {"input_names": ["x"], "dynamic_axes": {"x": {0: "n"}}, "dynamo": False}
    torch.onnx.export(network, torch.from_numpy(pixels[:2]), exported, **options)

    def measure(threads: int) -> list[float]:
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(exported.getvalue(), settings)

        def predict(x: np.ndarray) -> object:  # it is quickest in batches that stay in the cache
            return [session.run(None, {"x": x[n : n + BATCH]}) for n in range(0, len(x), BATCH)]

        bulk = best_seconds(partial(predict, pixels)) / len(pixels)
        return [bulk, best_seconds(partial(session.run, None, {"x": pixels[:1]}), 1000)]

    return list(map(min, measure(1), measure(0)))  # 0 is all the cores


def train_augmented(workload: Workload) -> float:
    return train_nnspec(workload, AUGMENT)


def measure(function: Callable[[Workload], Any], network: str) -> Any:
    """Returns a function's result in microseconds, from a process of its own."""
    command = [sys.executable, __file__, "--measure", function.__name__, "--networks", network]
    return 1e6 * np.array(json.loads(subprocess.check_output(command)))


def time_command(spec: Path) -> str:
    """Runs a spec with nothing cached, and describes the time, the memory and the score."""
    with tempfile.TemporaryDirectory() as cache:
        command, began = [sys.executable, "-m", "nnspec", "run", str(spec), "--json"], time.time()
        environment = os.environ | {"NNSPEC_CACHE": cache}
        process = subprocess.Popen(command, stdout=subprocess.PIPE, env=environment)
        assert process.stdout
        result, (_, _, usage) = json.load(process.stdout), os.wait4(process.pid, 0)
    scores = f"{result['scores']['test']['accuracy']:.2%} of the test images"
    return f"{time.time() - began:.1f} s, {usage.ru_maxrss / 1024:.0f} MB, {scores}"


def time_mnist() -> None:
    print(f"lenet.nn: {time_command(SHARED / 'examples/lenet.nn')}")
    images, labels = sorted((SHARED / "data/classics/mnist").glob("train-*"))
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "digits.nn")
        spec.write_text(f'data idx("{images}", labels = "{labels}")\npredict label as class\n')
        print(f"two lines: {time_command(spec)}")


def main() -> None:
    parser, parts = argparse.ArgumentParser(), ["train", "predict", "augment", "mnist"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--networks", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        warnings.simplefilter("ignore")
        print(json.dumps(globals()[options.measure](WORKLOADS[options.networks[0]])))
        return
    for name in options.networks:
        if "train" in options.parts:
            contenders = train_nnspec, train_torch, train_jax, find_limit
            ours, torch, jax, limit = (measure(function, name) for function in contenders)
            peers = f"PyTorch {torch:.1f}, JAX {jax:.1f}, limit {limit:.1f}"
            print(f"train {name}: {ours:.1f}, {peers}: {min(torch, jax) / ours:.2f} times as fast")
        if "predict" in options.parts:
            times = measure(predict_nnspec, name), measure(predict_onnxruntime, name)
            for way, ours, peer in zip(("in bulk", "one image"), *times, strict=True):
                gain = f"{peer / ours:.2f} times as fast"
                print(f"predict {name}, {way}: {ours:.1f}, onnxruntime {peer:.1f}: {gain}")
        if "augment" in options.parts:
            ratio = measure(train_augmented, name) / measure(train_nnspec, name)
            print(f"augment {name}: {ratio:.2f} times as long")
    if "mnist" in options.parts:
        time_mnist()


if __name__ == "__main__":
    main()
