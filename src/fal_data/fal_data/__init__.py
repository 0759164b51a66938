"""Readers and writers for datasets, bags, videos and camera messages. No ROS or torch."""
