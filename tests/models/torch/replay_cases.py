"""Models whose steps can be replayed, and models whose Python code has to run."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from tests.api.test_curvature_models import Custom


def around(layer):
    return lambda width: nn.Sequential(nn.Linear(6, width), layer(width), nn.Linear(width, 3))


def applying(function):
    return around(lambda width: Custom(function, calls=0, seen=[], scale=torch.ones(())))


def recurrent(kind, **options):
    def forward(self, x):
        return self.head(self.rnn(x.view(-1, 3, 2))[0][:, -1])

    return lambda width: Custom(forward, rnn=kind(2, width, batch_first=True, **options), head=nn.Linear(width, 3))


def transformer(dropout):
    def forward(self, x):
        return self.head(self.layer(self.embed((2 * x).long().clamp(-2, 2) + 2)).mean(1))

    def build(width):
        layer = nn.TransformerEncoderLayer(4 * width, 2, width, dropout, batch_first=True)
        return Custom(forward, embed=nn.Embedding(5, 4 * width), layer=layer, head=nn.Linear(4 * width, 3))

    return build


def convolutional(width):
    layers = nn.Conv2d(1, width, 2, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True), nn.MaxPool2d(2)
    return nn.Sequential(nn.Unflatten(1, (1, 2, 3)), *layers, nn.Flatten(), nn.Linear(2 * width, 3))


def counting(self, x):
    self.calls += self.training
    return x * (1 + (self.calls > 30))


def listing(self, x):
    self.seen += [None] * self.training
    return x * (1 + (len(self.seen) > 30))


def shrinking(self, x):
    self.scale = self.scale * 0.99 if self.training else self.scale
    return x * self.scale


def shrinking_in_place(self, x):
    return x * self.scale.mul_(0.99 if self.training else 1).clone()


def limited(width):
    def forward(self, x):
        self.layer.weight.data = self.layer.weight.data.clamp(-0.1, 0.1)
        return self.layer(x)

    return Custom(forward, layer=nn.Linear(width, width))


def enclosing(width):
    calls = [0]

    def hook(module, inputs, result):
        calls[0] += module.training
        return result * (1 + (calls[0] > 30))

    layer = nn.Tanh()
    layer.register_forward_hook(hook)
    return layer


REPLAYABLE = {
    "gelu": around(lambda width: nn.GELU()),
    "dropout": around(lambda width: nn.Sequential(nn.BatchNorm1d(width), nn.Dropout(0.2))),
    "convolutions": convolutional,
    "transformer": transformer(0.0),
    "transformer with dropout": transformer(0.1),
    "gru": recurrent(nn.GRU),
    "lstm": recurrent(nn.LSTM, num_layers=2),
    "reshaped in place": applying(lambda self, x: (x * 2).unsqueeze_(0).add_(1).squeeze_(0).tanh()),
}
AWKWARD = {
    "branch": applying(lambda self, x: x.sin() if x.sum() > 8 else x.tanh()),
    "branch on a list": applying(lambda self, x: x.sin() if x.sum().tolist() > 8 else x.tanh()),
    "mask": applying(lambda self, x: x - x[x > 1].sum() / 100),
    "constant": applying(lambda self, x: torch.tensor(1.0, device=x.device).mul_(2) * x.tanh()),
    "checkpoint": applying(lambda self, x: checkpoint(nn.functional.dropout, x, 0.1, use_reentrant=False)),
    "counter": applying(counting),
    "list": applying(listing),
    "closure": around(enclosing),
    "rebound tensor": applying(shrinking),
    "tensor in main memory": applying(shrinking_in_place),
    "rebound weights": around(limited),
    "python's generator": applying(lambda self, x: x.tanh() if self.training and random.random() < 0.1 else x),
    "numpy's generator": applying(lambda self, x: x * np.random.uniform(0.5, 1)),  # noqa: NPY002
    "skipped layer": applying(lambda self, x: x if torch.rand(()) < 0.1 else x.tanh()),
    "average over all batches": around(lambda width: nn.BatchNorm1d(width, momentum=None)),
    "recurrent dropout": recurrent(nn.LSTM, num_layers=2, dropout=0.2),
}
