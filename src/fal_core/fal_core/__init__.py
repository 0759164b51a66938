"""The fleet active learning algorithm, its interfaces and its config. It uses no ROS, HTTP or database."""
