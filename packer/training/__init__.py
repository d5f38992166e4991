"""From a release to batches for a model with a text channel and a channel for each codebook.

Torch is imported only when a batch is made.
"""

from packer.training.collator import Collator
from packer.training.layouts import IGNORE, Layouts, labels_of
from packer.training.prompts import Prompt, PromptStyle
from packer.training.sampler import TokenBudgetSampler
from packer.training.vocabulary import TokenIds

__all__ = [
    "IGNORE",
    "Collator",
    "Layouts",
    "Prompt",
    "PromptStyle",
    "TokenBudgetSampler",
    "TokenIds",
    "labels_of",
]
