"""Studies: train a grid of presets and seeds, score every policy, and tabulate the scores."""
