"""sal360 train"""

import argparse
import os
import traceback

from sal360_jax.cli import process
from sal360_jax.cli.main import complain
from sal360_jax.data_pipeline.errors import InputError
from sal360_jax.training.config import load_config


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)

    # Imported now, so that a mistake in the config is reported at once.
    import jax

    from sal360_jax.training.run import plan_run, run_training

    process.join_cluster(arguments.coordinator, arguments.num_processes, arguments.process_id)
    process.quieten_training_libraries()
    try:
        plan = plan_run(config, arguments.config, arguments.overrides.keys())
        run_training(plan, arguments.workdir, process.catching_signals, overwrite=arguments.overwrite)
    except (Exception, KeyboardInterrupt) as error:
        if jax.process_count() == 1:
            raise
        if isinstance(error, InputError | OSError):
            complain(error)
        else:
            traceback.print_exc()
        os._exit(1)  # A normal exit would wait for the other processes, which may be waiting for this one.
