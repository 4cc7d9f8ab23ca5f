"""Test CUDA against the CPU, then time an epoch and every stage beside the plain program. Needs no Prefect or MLflow.

python benchmarks/gpu.py
"""

import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
COMMANDS = (
    ("-m", "pytest", "--quiet", "--noconftest", "tests/test_cuda.py"),
    ("benchmarks/epoch.py", "--device", "cuda"),
    ("benchmarks/stages.py", "--device", "cuda"),
)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU. On a CPU, run benchmarks/epoch.py and benchmarks/stages.py.")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}", flush=True)
    # A failed test does not stop the benchmarks.
    exit_codes = [subprocess.run([sys.executable, *command], cwd=ROOT).returncode for command in COMMANDS]
    sys.exit(any(exit_codes))


if __name__ == "__main__":
    main()
