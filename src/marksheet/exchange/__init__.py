"""Results in other tools' formats: imported as runs, and exported from them."""
