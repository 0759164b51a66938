<?xml version="1.0"?>
<package format="3">
  <name>fal_bringup</name>
  <version>0.1.0</version>
  <description>The fal command, the process plan of a fleet, and its launch files.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>ament_index_python</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>fal_cloud</exec_depend>
  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_data</exec_depend>
  <exec_depend>fal_models</exec_depend>
  <exec_depend>fal_offline</exec_depend>
  <exec_depend>fal_robot</exec_depend>
  <exec_depend>fal_ros</exec_depend>
  <exec_depend>fal_sim</exec_depend>
  <exec_depend>launch</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>python3-cryptography</exec_depend>
  <exec_depend>python3-httpx</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
