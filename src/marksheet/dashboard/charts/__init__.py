"""Vega-Lite charts. Names from outside are only ever data, never part of an expression."""
