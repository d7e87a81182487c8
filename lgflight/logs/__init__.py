"""The MCAP flight log: message schemas, writer, reader and background recorder."""
