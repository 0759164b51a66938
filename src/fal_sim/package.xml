<?xml version="1.0"?>
<package format="3">
  <name>fal_sim</name>
  <version>0.1.0</version>
  <description>A synthetic scene, a Gazebo warehouse and a replay node that drive a live fleet.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>builtin_interfaces</exec_depend>
  <exec_depend>fal_cloud</exec_depend>
  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_data</exec_depend>
  <exec_depend>fal_msgs</exec_depend>
  <exec_depend>fal_ros</exec_depend>
  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>python3-httpx</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-natsort</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-rich</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>rosgraph_msgs</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
