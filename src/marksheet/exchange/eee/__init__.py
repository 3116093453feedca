"""Every Eval Ever 0.3.0: one JSON file for each evaluation, and its samples as JSON lines."""
