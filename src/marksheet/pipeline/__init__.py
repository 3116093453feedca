"""The stages that dvc.yaml names, and the Prefect flow that runs them."""

import gc

from marksheet.telemetry import switch_off_telemetry

switch_off_telemetry()
# Importing and reading datasets make millions of objects, which the collector would keep visiting.
gc.set_threshold(200_000)
