"""Load a release with `datasets` and print one example: python examples/load.py [RELEASE]"""

import sys

from datasets import load_dataset

dataset = load_dataset(sys.argv[1] if len(sys.argv) > 1 else "release")
print({split: len(rows) for split, rows in dataset.items()})

row = next(iter(dataset.values())).with_format("numpy")[0]
print(f"\n{row['json']['id']}: codes {row['codes.npy'].shape}\n{row['json']['instruction']}")
