"""Topics, QoS and the process loop that the robot, cloud and simulator nodes share."""
