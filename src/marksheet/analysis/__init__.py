"""Scorecards and verdicts, computed from the store. All that is shown is computed here."""
