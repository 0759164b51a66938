<?xml version="1.0"?>
<package format="3">
  <name>fal_robot</name>
  <version>0.1.0</version>
  <description>The perception and collector nodes of a fleet active learning robot.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_data</exec_depend>
  <exec_depend>fal_models</exec_depend>
  <exec_depend>fal_msgs</exec_depend>
  <exec_depend>fal_ros</exec_depend>
  <exec_depend>python3-httpx</exec_depend>
  <exec_depend>python3-msgpack</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_srvs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <!-- With no rosdep key, from pip: apsw. -->

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
