"""The fast simulator: worlds, physics, sensors and the base class of vector environments.

Importing this package registers the Gymnasium ids. Their entry points are strings, so no task is
imported until its environment is made.
"""

import gymnasium

gymnasium.register(
    "lgflight/Navigate-v0",
    entry_point="lgflight.tasks.navigate.env:NavigateEnv",
    vector_entry_point="lgflight.tasks.navigate.env:NavigateVectorEnv",
)
gymnasium.register(
    "lgflight/Track-v0",
    entry_point="lgflight.tasks.track.env:TrackEnv",
    vector_entry_point="lgflight.tasks.track.env:TrackVectorEnv",
)
gymnasium.register(
    "lgflight/Corridor-v0",
    entry_point="lgflight.tasks.corridor.env:CorridorEnv",
    vector_entry_point="lgflight.tasks.corridor.env:CorridorVectorEnv",
)
