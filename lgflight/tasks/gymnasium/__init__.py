"""`gymnasium`: trains on any registered environment. It has no pilot, and so no `TaskSpec`."""
