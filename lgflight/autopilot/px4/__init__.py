"""PX4's modes, telemetry, setpoints, failsafe parameters and ULog files."""
