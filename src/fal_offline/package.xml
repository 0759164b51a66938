<?xml version="1.0"?>
<package format="3">
  <name>fal_offline</name>
  <version>0.1.0</version>
  <description>Frame selection and policy comparison on recorded data, without ROS.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>fal_cloud</exec_depend>
  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_data</exec_depend>
  <exec_depend>fal_models</exec_depend>
  <exec_depend>fal_robot</exec_depend>
  <exec_depend>fal_sim</exec_depend>
  <exec_depend>python3-jinja2</exec_depend>
  <exec_depend>python3-matplotlib</exec_depend>
  <exec_depend>python3-msgpack</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-sklearn</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
