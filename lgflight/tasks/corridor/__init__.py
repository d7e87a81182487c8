"""The `corridor` task: fly down a cluttered corridor, using a camera alone."""
