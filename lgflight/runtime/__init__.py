"""The asyncio flight loop that connects an autopilot, sensors and a pilot."""
