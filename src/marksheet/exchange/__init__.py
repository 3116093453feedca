"""Results in other tools' formats, read into the store and written from it."""
