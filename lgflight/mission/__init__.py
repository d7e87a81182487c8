"""Flight plans, geofences, and the sequencer that turns them into legs."""
