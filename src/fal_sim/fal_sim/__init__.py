"""A synthetic scene, a Gazebo warehouse and a replay node that drive a live fleet."""
