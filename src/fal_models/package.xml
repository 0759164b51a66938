<?xml version="1.0"?>
<package format="3">
  <name>fal_models</name>
  <version>0.1.0</version>
  <description>Model families, training and inference runtimes.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>fal_core</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-opencv</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <!-- With no rosdep key, from pip: openvino, safetensors.
       Training, and any model but a detector on a CPU, also need torch, ultralytics and the other libraries of
       deploy/requirements/robot.txt. They are not declared, so that rosdep installs no torch on a CPU robot. -->

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
