"""A small network that scores each pair from its evidence, and learns to put hidden edges first."""

import torch
from torch import Tensor, nn

from gcl_core.heads.recommend.candidates import NONE, Pairs
from gcl_core.ops.tensors import make_empty_buffer
from gcl_core.training.adam import Adam, warm_cosine

HIDDEN = 32
BATCH_SIZE = 128
LEARNING_RATE = 0.03
WEIGHT_DECAY = 0.05
MAX_STEPS = 150
# With few sources to learn from, it stays close to the base score.
SOURCES_PER_STEP = 7


class Ranker(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.mean = make_empty_buffer()
        self.scale = make_empty_buffer()
        self.hidden = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU())
        self.output = nn.Linear(HIDDEN, 1, bias=False)
        nn.init.zeros_(self.output.weight)

    def forward(self, pairs: Pairs) -> Tensor:
        """The logarithm of each candidate's chance, among its source's, of being a given new edge."""
        correction = self.output(self.hidden((pairs.evidence - self.mean) * self.scale))[..., 0]
        return (pairs.base + correction).masked_fill(pairs.candidates == NONE, -1e9).log_softmax(1)

    def fit(self, pairs: Pairs, shares: Tensor) -> None:
        """`shares` is each candidate's share of its source's hidden edges."""
        evidence = pairs.evidence[pairs.candidates != NONE]
        self.mean = evidence.mean(0).nan_to_num()
        deviations = evidence.std(0, correction=0) if len(evidence) else self.mean
        self.scale = torch.where(deviations > 1e-6, 1 / deviations, 0)
        useful = shares.any(1).nonzero()[:, 0]
        steps = min(MAX_STEPS, len(useful) // SOURCES_PER_STEP)
        adam = Adam(self.parameters(), WEIGHT_DECAY, decoupled=True)
        # Drawn on the CPU, so that every device takes the same batches.
        batches = useful[torch.randint(max(1, len(useful)), (steps, BATCH_SIZE)).to(useful.device)]
        for step, batch in enumerate(batches):
            with torch.enable_grad():
                log_chances = self(Pairs(*(part.index_select(0, batch) for part in pairs)))
                (-(log_chances * shares[batch]).sum() / BATCH_SIZE).backward()
            adam.step(LEARNING_RATE * warm_cosine(step, steps))
