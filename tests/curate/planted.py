"""Made-up score tables, and a search that is too simple to be wrong."""

import json
import math
from fractions import Fraction
from itertools import combinations, pairwise

import numpy as np


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def tied_rows(seed, clips, voices, embeddings=False):
    """Scores on a coarse grid, some missing, in shuffled rows; two tracks a voice."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(clips):
        voice = number % voices
        row = {
            "id": f"c{number}",
            "voice": f"v{voice}",
            "track": f"t{voice}-{rng.integers(2)}",
            "position": number,
        }
        ramp = number // voices % 7
        scores = {"Anger": ramp, "Relief": 7 - ramp, "AROU": ramp}
        row["scores"] = {
            name: float(value + rng.integers(-1, 2)) / 16
            for name, value in scores.items()
            if rng.random() > 0.05
        }
        if embeddings and rng.random() > 0.05:
            angle = rng.normal(0, 0.3)
            row["embedding"] = [3 * math.cos(angle), 3 * math.sin(angle)]
        rows.append(row)
    return [rows[index] for index in rng.permutation(clips)]


def exact_percentiles(rows, axis):
    values = {row["id"]: row["scores"][axis] for row in rows if axis in row["scores"]}
    return {
        clip: Fraction(
            sum(2 * (other < value) + (other == value) for other in values.values()), 2 * len(values)
        )
        for clip, value in values.items()
    }


def brute_force(rows, rule, order):
    """`{ids: change}` of every chain, whatever its change, in exact arithmetic."""
    sign = 1 if rule.direction == "up" else -1
    moved = [(rule.axis, sign)] + [(rule.against, -sign)] * bool(rule.against)
    stepped = [(rule.proxy, sign)] if rule.proxy else moved
    ranks = {axis: exact_percentiles(rows, axis) for axis in rule.axes}

    def scored(row):
        return all(axis in row["scores"] for axis in rule.axes)

    def move(axis, first, last):
        return ranks[axis][last["id"]] - ranks[axis][first["id"]]

    def alike(one, other):
        if "embedding" not in one or "embedding" not in other:
            return True
        return np.dot(one["embedding"], other["embedding"]) / 9 >= 0.8

    candidates = []
    column = "track" if order == "source" else "voice"
    for name in {row[column] for row in rows}:
        group = [row for row in rows if row[column] == name]
        if order == "source":
            group.sort(key=lambda row: row["position"])
            candidates += [group[i : i + k] for k in rule.lengths for i in range(len(group) - k + 1)]
        else:
            group = sorted(
                filter(scored, group), key=lambda row: [s * row["scores"][a] for a, s in stepped + moved]
            )
            candidates += [chain for k in rule.lengths for chain in combinations(group, k)]
    cap = Fraction(str(rule.max_step))
    return {
        tuple(row["id"] for row in chain): min(s * move(axis, chain[0], chain[-1]) for axis, s in moved)
        for chain in candidates
        if all(map(scored, chain))
        and all(0 <= s * move(axis, a, b) <= cap for a, b in pairwise(chain) for axis, s in stepped)
        and all(s * (chain[-1]["scores"][a] - chain[0]["scores"][a]) >= rule.min_raw_change for a, s in moved)
        and all(alike(a, b) and alike(chain[0], b) for a, b in pairwise(chain))
    }
