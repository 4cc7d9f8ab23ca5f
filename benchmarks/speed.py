"""`gcl run`, with its default settings and no server up, beside the plain program.

python benchmarks/speed.py [another baseline program] [--sample 10]
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean

from common import heading, row, run, scratch_home

DATASETS = "cora", "citeseer", "pubmed", "amazon-photo", "texas", "actor"
# What the baseline does too. The whole command also clusters, scores the controls, plots and logs.
COUNTED = "partition", "train", "propagate", "distill", "probe"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", nargs="?", default=Path(__file__).with_name("plain.py"))
    parser.add_argument("--sample", default="10", help="epochs that the baseline times in each loop; 0 for all")
    arguments = parser.parse_args()
    heading("Dataset", "Baseline, s", "Command, s", "Speed-up", "Stages, s", "Speed-up", "Accuracy", *COUNTED)
    whole_ratios, stage_ratios = [], []
    with scratch_home():
        run("digits", "--until", "dataset")  # makes the databases, which happens once in a GCL_HOME's life
        for name in DATASETS:
            command = [sys.executable, arguments.baseline, name, "--sample", arguments.sample]
            baseline = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["seconds"]
            ours = run(name)
            stages = [ours["seconds"][stage] for stage in COUNTED]
            whole_ratios.append(baseline / ours["wall"])
            stage_ratios.append(baseline / sum(stages))
            accuracy = 100 * ours["metrics"]["probe/accuracy"]
            row(name, baseline, ours["wall"], whole_ratios[-1], sum(stages), stage_ratios[-1], accuracy, *stages)
    row("Geometric mean", "", "", geometric_mean(whole_ratios), "", geometric_mean(stage_ratios))


if __name__ == "__main__":
    main()
