"""Whether the clips of a chain sound like one speaker."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from packer.curate.mining.rules import Mask, Rows
from packer.scores.ranks import Floats

MIN_COSINE = 0.80
_SLACK = 1e-6  # embeddings are float32
_BLOCK = 1 << 14


@dataclass(frozen=True)
class Speakers:
    embeddings: NDArray[np.float32]  # [rows, dimensions], unit length; NaN for a clip without one
    clones: Mask  # [rows]; these skip the check

    def cosines(self, left: Rows, right: Rows) -> Floats:
        """Pair by pair, in blocks: the embeddings may be larger than memory."""
        result = np.empty(len(left))
        for start in range(0, len(left), _BLOCK):
            block = slice(start, start + _BLOCK)
            pair = self.embeddings[left[block]], self.embeddings[right[block]]
            result[block] = np.einsum("nd,nd->n", *pair, dtype=np.float64)
        return result

    def alike(self, left: Rows, right: Rows) -> Mask:
        return _alike(self.cosines(left, right)) | self.clones[left]

    def alike_matrix(self, left: Rows, right: Rows) -> Mask:
        cosines = self.embeddings[left].astype(np.float64) @ self.embeddings[right].T.astype(np.float64)
        return _alike(cosines) | self.clones[left, None]

    def minima(self, chains: Rows) -> tuple[Floats, Floats]:
        """For `[chains, length]` rows, the lowest cosine between neighbours and against the first clip.

        NaN for a chain in which any clip lacks an embedding.
        """
        later = range(1, chains.shape[1])
        neighbours = [self.cosines(chains[:, step - 1], chains[:, step]) for step in later]
        anchored = [self.cosines(chains[:, 0], chains[:, step]) for step in later]
        return np.min(neighbours, axis=0), np.min(anchored, axis=0)


def _alike(cosines: Floats) -> Mask:
    return ~(cosines < MIN_COSINE - _SLACK)  # an unknown cosine refuses nothing
