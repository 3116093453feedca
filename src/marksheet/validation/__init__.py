"""Runs the suites in checks/. `findings` is light to import; `suites` loads Great Expectations."""
