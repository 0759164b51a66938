<?xml version="1.0"?>
<package format="3">
  <name>fal_ros</name>
  <version>0.1.0</version>
  <description>Topics, QoS and the process loop that the robot, cloud and simulator nodes share.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_msgs</exec_depend>
  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
