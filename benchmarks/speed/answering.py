"""`model.predict` from Python, beside onnxruntime and PyTorch on the same weights."""

import time
import warnings

import numpy as np
import onnxruntime
import pandas
import torch
from onnx import TensorProto, helper, numpy_helper

import nnspec
from benchmarks.speed.habits import in_turns
from nnspec.table import table_from

ROWS, COLUMNS, TRAINING_ROWS = 400_000, 24, 20_000
SPEC = "predict y; network { hidden 96 relu; hidden 48 relu }; stop when epoch >= 1"
TORCH_BATCHES = (4096, 32_768, ROWS)  # the quickest counts
PAUSE = 0.3  # for the last contender's threads to stop spinning


def session_of(layers):
    """The bare layers in single precision, with none of a model's encoding or checks."""
    nodes, constants, x = [], [], "x"
    for n, (weights, biases) in enumerate(layers):
        constants += map(numpy_helper.from_array, (weights.T.copy(), biases), (f"w{n}", f"b{n}"))
        nodes.append(helper.make_node("Gemm", [x, f"w{n}", f"b{n}"], [x := f"net{n}"]))
        if n < len(layers) - 1:
            nodes.append(helper.make_node("Relu", [x], [x := f"output{n}"]))
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("x", x))
    graph = helper.make_graph(nodes, "layers", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString())


@torch.inference_mode()
def by_torch(layers, inputs, batch):
    def outputs(x):
        for depth, (weights, biases) in enumerate(layers):
            x = torch.nn.functional.linear(x.relu_() if depth else x, weights, biases)
        return x

    return torch.cat([outputs(x) for x in torch.from_numpy(inputs).split(batch)]).numpy()


def timed(call, times):
    def measure():
        time.sleep(PAUSE)
        call()
        began = time.perf_counter()
        for _ in range(times):
            call()
        return (time.perf_counter() - began) / times

    return measure


def predicting(rounds):
    numbers = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    frame = pandas.DataFrame({f"x{n}": numbers[:, n].copy() for n in range(COLUMNS)})
    training = frame[:TRAINING_ROWS].assign(y=np.sin(numbers[:TRAINING_ROWS]).sum(axis=1))
    model = nnspec.compile(SPEC, data=training).run().model
    layers = [[*x.values()] for x in model.network.unpack(model.committee.members[0]).values()]
    session, tensors = session_of(layers), [tuple(map(torch.tensor, each)) for each in layers]
    units = model.encoding.inputs(table_from(frame), np.float32).numbers
    decoder = model.encoding.targets[0].decoder
    warnings.simplefilter("ignore")  # a few of so many rows lie far outside the training range
    began = time.perf_counter()
    ours = model.predict(frame)["predicted_y"]
    print(f"The first call, which compiles, takes {time.perf_counter() - began:.2f} s.\n")
    for theirs in (session.run(None, {"x": units})[0], by_torch(tensors, units, ROWS)):
        np.testing.assert_allclose(ours, theirs[:, 0] * decoder.scale + decoder.offset, atol=1e-4)

    whole = in_turns(
        rounds,
        nnspec=timed(lambda: model.predict(frame), 3),
        onnxruntime=timed(lambda: session.run(None, {"x": units}), 3),
        **{
            f"PyTorch by {batch:,}": timed(lambda b=batch: by_torch(tensors, units, b), 3)
            for batch in TORCH_BATCHES
        },
    )
    fastest = min(seconds for name, seconds in whole.items() if name != "nnspec")
    for name, seconds in whole.items():
        print(f"{ROWS:,} rows, {name}: {seconds * 1e3:.0f} ms, {seconds / fastest:.2f} of the peer")

    row, feed = numbers[:1], {"x": units[:1]}
    as_dict, as_frame = frame[:1].to_dict("list"), frame[:1]
    one = in_turns(
        rounds,
        onnxruntime=timed(lambda: session.run(None, feed), 2000),
        array=timed(lambda: model.predict(row), 2000),
        dict=timed(lambda: model.predict(as_dict), 2000),
        frame=timed(lambda: model.predict(as_frame), 200),
    )
    for name, seconds in one.items():
        ratio = seconds / one["onnxruntime"]
        print(f"one row, {name}: {seconds * 1e6:.1f} µs, {ratio:.1f} of onnxruntime's")
