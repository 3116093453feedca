#!/bin/sh
# Runs a stage of dvc.yaml with the Python that has Marksheet, whether or not it is on PATH.
for python in "${MARKSHEET_PYTHON:-}" "$(cat .marksheet/python 2>/dev/null)" .venv/bin/python; do
    [ -x "$python" ] && exec "$python" -P -m marksheet.pipeline.stage
done
command -v marksheet >/dev/null && exec marksheet stage
echo "Marksheet is not found. Run 'make install', or activate the environment that has it." >&2
exit 2
