"""Simulated autopilots. Importing this registers `lgflight/NavigateGazebo-v0` with Gymnasium."""

import gymnasium

gymnasium.register(
    "lgflight/NavigateGazebo-v0",
    entry_point="lgflight.tasks.navigate.gazebo_env:GazeboEnv",
    vector_entry_point="lgflight.tasks.navigate.gazebo_env:GazeboVectorEnv",
    nondeterministic=True,
)
