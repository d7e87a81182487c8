"""An in-process mock of PX4 that communicates over MAVLink."""
