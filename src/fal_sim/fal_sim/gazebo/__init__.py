"""A generated warehouse in Gazebo, the robots that patrol it, and the ground truth of their frames."""
