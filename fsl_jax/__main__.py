"""`python -m fsl_jax` is the `fsl-jax` command."""

import sys

from fsl_jax.cli import main

sys.exit(main())
