"""Child processes that can be stopped, and that never outlive their parent."""
