"""Frame selection and policy comparison on recorded data, without ROS."""
