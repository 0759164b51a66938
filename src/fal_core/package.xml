<?xml version="1.0"?>
<package format="3">
  <name>fal_core</name>
  <version>0.1.0</version>
  <description>Selection, round logic, interfaces and config for fleet active learning. No ROS, HTTP or database.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>python3-cryptography</exec_depend>
  <exec_depend>python3-filelock</exec_depend>
  <exec_depend>python3-msgpack</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-ruamel.yaml</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
