<?xml version="1.0"?>
<package format="3">
  <name>fal_data</name>
  <version>0.1.0</version>
  <description>Readers and writers for datasets, bags, videos and camera messages. No ROS or torch.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>fal_core</exec_depend>
  <exec_depend>python3-defusedxml</exec_depend>
  <exec_depend>python3-lz4</exec_depend>
  <exec_depend>python3-natsort</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-rosbags-pip</exec_depend>
  <exec_depend>python3-zstandard</exec_depend>
  <!-- With no rosdep key, from pip: apsw, av, mcap. -->

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
