"""Path planning on the obstacle map."""
