"""Training runs: presets, checkpoints, bundle export and studies, for any `TrainingSpec`."""
