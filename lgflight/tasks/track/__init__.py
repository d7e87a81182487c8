"""The `track` task: keep a moving target centred in a fixed camera's image."""
