from tests.inbox import inbox  # noqa: F401
