"""Checks of the link, the sensors and the computer before a flight."""
