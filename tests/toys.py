"""A small linear classifier that counts what it is sent, and images that it gets right."""

import numpy as np


class Toy:
    """Each class is a smooth pattern. An image is its pattern, faint on grey, plus noise."""

    def __init__(self, shape=(3, 8, 8), classes=4, output="logits", seed=0):
        channels, height, width = shape
        coarse = np.random.default_rng(seed).choice([-1.0, 1.0], (classes, channels, 4, 4))
        rows, columns = np.arange(height) * 4 // height, np.arange(width) * 4 // width
        self.patterns = coarse[:, :, rows][:, :, :, columns].astype(np.float32)
        self.classes, self.output = classes, output
        self.seen = []

    @property
    def count(self):
        return len(self.seen)

    def logits(self, batch):
        # Classes can tie exactly, and another memory layout would round the tie the other way.
        centred = np.ascontiguousarray(batch - 0.5)
        return np.einsum("nchw,kchw->nk", centred, self.patterns) * (60 / self.patterns[0].size)

    def __call__(self, batch):
        self.seen += [hash(image.tobytes()) for image in batch]
        logits = self.logits(batch)
        return logits.argmax(1) if self.output == "labels" else logits

    def images(self, count, seed=1):
        """uint8 NHWC images and their labels. A bound of 24/255 is enough to break them."""
        rng = np.random.default_rng(seed)
        labels = np.arange(count) % self.classes
        levels = 128 + 14 * self.patterns[labels] + rng.normal(0, 6, (count, *self.patterns.shape[1:]))
        return levels.round().astype(np.uint8).transpose(0, 2, 3, 1), labels

    def twin(self):
        """The same classifier as a torch module, to serve as a surrogate."""
        import torch

        weights = torch.from_numpy(self.patterns.reshape(self.classes, -1) * (60 / self.patterns[0].size))
        layer = torch.nn.Linear(weights.shape[1], self.classes)
        layer.load_state_dict({"weight": weights, "bias": -0.5 * weights.sum(1)})
        return torch.nn.Sequential(torch.nn.Flatten(), layer)
