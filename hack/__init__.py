"""Clusters, the demo and benchmarks. None of it is shipped in the wheel."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
