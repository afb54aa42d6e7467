"""Prints each figure as it is measured, and keeps the verdicts for the summary."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from hack.bench import plots

T = TypeVar("T")


def percentile(samples: Sequence[float], rank: float) -> float:
    """By nearest rank, so the p99 of fewer than a hundred samples is their largest."""
    return sorted(samples)[max(0, math.ceil(len(samples) * rank / 100) - 1)]


def spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median of some repeats, and their range."""
    return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def milliseconds(samples: Sequence[float]) -> str:
    return "  ".join(f"p{rank} {1000 * percentile(samples, rank):.2f}" for rank in (50, 90, 99)) + " ms"


def in_turns(sides: Sequence[T], repeats: int) -> list[T]:
    """Each side `repeats` times, interleaved. The order rotates, so that none is always first."""
    return [sides[(turn + place) % len(sides)] for turn in range(repeats) for place in range(len(sides))]


@dataclass
class Report:
    quick: bool = False
    folder: Path | None = None  # for the plots
    trace: Path | None = None
    verdicts: list[str] = field(default_factory=list)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def line(self, label: str, text: str) -> None:
        print(f"  {label:<38} {text}", flush=True)

    def latency(self, label: str, repeats: Sequence[Sequence[float]]) -> list[float]:
        """Prints the percentiles of all repeats together, and returns those samples."""
        samples = [sample for repeat in repeats for sample in repeat]
        medians = " ".join(f"{1000 * percentile(repeat, 50):.2f}" for repeat in repeats)
        self.line(label, f"{milliseconds(samples)}  n={len(samples)}  p50 by repeat: {medians}")
        return samples

    def verdict(self, measure: str, target: str, met: bool) -> None:
        self._conclude("met" if met else "MISSED", f"{measure} (target: {target})")

    def skipped(self, row: str, reason: str) -> None:
        self._conclude("SKIPPED", f"{row}: {reason}")

    def plot(self, name: str, panels: Sequence[plots.Panel]) -> None:
        if self.folder:
            (self.folder / name).write_text(plots.svg(panels))

    def _conclude(self, word: str, text: str) -> None:
        self.verdicts.append(f"{word:<8}{text}")
        print(f"  {self.verdicts[-1]}", flush=True)
