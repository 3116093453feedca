"""The Streamlit entry point: `marksheet dashboard`, or `streamlit run dashboard/app.py`."""

from pathlib import Path

from marksheet.dashboard.app import draw

draw(Path(__file__).parent.parent)
