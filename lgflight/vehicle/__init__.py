"""The vehicle file, the closed-loop dynamics model and system identification."""
