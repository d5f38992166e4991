"""Write schemas/ from the records in packer/release/format.py. A test fails while they differ."""

import json
from pathlib import Path

from packer.release.format import DESCRIBED, json_schema

for name in DESCRIBED:
    path = Path(__file__).parent.parent / "schemas" / f"{name}.schema.json"
    path.write_text(json.dumps(json_schema(name), indent=2) + "\n")
