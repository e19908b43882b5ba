import sys

from sal360_jax.cli.main import main

sys.exit(main())
