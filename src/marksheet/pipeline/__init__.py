"""The stages that dvc.yaml names, and the Prefect flow that runs them."""

from marksheet.process import collect_garbage_rarely, switch_off_telemetry

switch_off_telemetry()
collect_garbage_rarely()
