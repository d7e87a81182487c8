"""MAVLink transport, signing, time synchronisation, commands and mission files."""
