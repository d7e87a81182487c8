"""MQTT telemetry and the live dashboard."""
