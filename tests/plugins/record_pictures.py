"""Records how PyTorch trains convolutional networks into pictures.json, so the tests need none.

Run it with the benchmark group installed: `python tests/plugins/record_pictures.py`.
"""

import json
from pathlib import Path

import torch
from picture_cases import ADAM, BATCH, CASES, CLASSES, EPOCHS, first_values, make_pictures
from torch import nn

torch.set_default_dtype(torch.float64)


class Flatten(nn.Module):
    def forward(self, x):
        return x.permute(0, 2, 3, 1).flatten(1)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


NETWORKS = {
    "lenet": [
        *(nn.Conv2d(1, 3, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(3, 5, 2), nn.ReLU()),
        *(nn.MaxPool2d(2), Flatten(), nn.Linear(10, CLASSES)),
    ],
    "strides": [
        *(nn.Conv2d(3, 5, (2, 3), (2, 1), (0, 1)), nn.Tanh(), nn.ZeroPad2d((1, 1, 0, 1))),
        *(nn.Conv2d(5, 2, 3, 2), nn.Tanh(), nn.AvgPool2d((1, 2)), Flatten(), nn.Linear(8, CLASSES)),
    ],
    "residual": [
        *(nn.Conv2d(2, 4, 3, padding="same"), nn.ReLU()),
        Residual(nn.Conv2d(4, 4, 3, padding="same"), nn.BatchNorm2d(4)),
        *(nn.ReLU(), nn.AdaptiveAvgPool2d(1), Flatten(), nn.Linear(4, CLASSES)),
    ],
    "signal": [
        *(nn.Conv2d(3, 6, (1, 4), (1, 2)), nn.BatchNorm2d(6, momentum=0.3), nn.Tanh()),
        *(nn.MaxPool2d((1, 3)), Flatten(), nn.Linear(18, 4), nn.Tanh()),
        *(nn.BatchNorm1d(4, eps=0.1), nn.Linear(4, CLASSES)),
    ],
    "ties": [
        *(nn.Conv2d(1, 2, 1), nn.Conv2d(2, 2, 2), nn.MaxPool2d(2)),
        *(Flatten(), nn.Linear(8, CLASSES)),
    ],
}


def list_parameters(network):
    """Yields each array by nnspec's name for it, with a filter's channels last."""
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            arrays = layer.weight, layer.bias, layer.running_mean, layer.running_var
            yield from zip(("gains", "biases", "means", "variances"), arrays, strict=True)
        elif isinstance(layer, nn.Conv2d | nn.Linear):
            yield "weights", layer.weight.movedim(1, -1)
            yield "biases", layer.bias


def record(name):
    (shape, _, rule), network = CASES[name], nn.Sequential(*NETWORKS[name])
    with torch.no_grad():
        for kind, array in list_parameters(network):
            rows = (len(array), array[0].numel()) if kind == "weights" else tuple(array.shape)
            array.copy_(torch.tensor(first_values(kind, rows)).reshape(array.shape))
    pixels, labels = map(torch.tensor, make_pictures(shape))
    pictures, weights = pixels.permute(0, 3, 1, 2) / 255, network.parameters()
    optimiser = (
        torch.optim.Adam(weights, 0.01) if rule == ADAM else torch.optim.SGD(weights, 0.05, 0.9)
    )
    for x, target in list(zip(pictures.split(BATCH), labels.split(BATCH), strict=True)) * EPOCHS:
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x), target).backward()
        optimiser.step()
    flat = torch.cat([array.flatten() for _, array in list_parameters(network)])
    loss = nn.functional.cross_entropy(network.eval()(pictures), labels)
    return {"weights": [round(x, 13) for x in flat.tolist()], "loss": loss.item()}


if __name__ == "__main__":
    records = {"version": torch.__version__, **{name: record(name) for name in CASES}}
    Path(__file__).with_name("pictures.json").write_text(json.dumps(records) + "\n")
