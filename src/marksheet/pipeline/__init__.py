"""The stages that dvc.yaml names, and the Prefect flow that runs them."""

from marksheet.telemetry import switch_off_telemetry

switch_off_telemetry()
