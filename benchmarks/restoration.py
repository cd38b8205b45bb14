"""The restoration table of real runs: each task at its worst stage, with 2% and 5% of the filters restored."""

import argparse
from pathlib import Path

import numpy as np

from kdrift_core import analyze, open_run
from kdrift_core.findings.verdict import worst_stages

SHOWN = (0.02, 0.05)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.restoration", description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="run folders")
    parser.add_argument("--test-samples", type=int, default=10**6)
    options = parser.parse_args()
    print(
        "| run | task, stage | cause | before | after | re-ranked | blame | weight change | saliency | information",
        end="",
    )
    print(" | chance | other tasks |\n" + "|---" * 12 + "|")
    for path in options.runs:
        run = open_run(path)
        manifest = run.manifest
        name = f"{manifest.config.get('method', manifest.name)}, seed {manifest.config.get('seed', '?')}"
        for task, stage in sorted(worst_stages(manifest, analyze(run, "performance"))):
            cause = analyze(run, "recovery", task, stage)["cause"]
            blame = analyze(run, "blame", task, stage, test_samples=options.test_samples)
            curves, places = 100 * blame["restoration"], [blame["fractions"].tolist().index(share) for share in SHOWN]
            others = np.nanmean(np.delete(curves[0, places] - curves[0, 0], task, axis=1), axis=1)
            cells = [
                name,
                f"{manifest.tasks[task].name}, {manifest.stages[stage].name}",
                cause,
                f"{100 * blame['before']:.1f}",
                f"{curves[0, 0, task]:.1f}",
                *(" / ".join(f"{value:.1f}" for value in curve[places, task]) for curve in curves),
                " / ".join(f"{value:+.1f}" for value in others),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
