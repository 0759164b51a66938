"""The robot's ROS nodes and their messages, parameters and services."""
