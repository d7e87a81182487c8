"""PX4 in Gazebo: finding it, describing worlds to it, and flying in it."""
