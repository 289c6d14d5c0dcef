"""Runs an experiment: python launch.py --config=experiments/maml_tiered.py [--help]"""

import sys

from fsl_jax.cli import main

if __name__ == "__main__":
    sys.exit(main(["run", *sys.argv[1:]]))
