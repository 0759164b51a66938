<?xml version="1.0"?>
<package format="3">
  <name>fal_cloud</name>
  <version>0.1.0</version>
  <description>The coordinator node, store, labeling queue, training and model registry of a fleet.</description>
  <maintainer email="maintainers@fal.invalid">The fal maintainers</maintainer>
  <license>AGPL-3.0-only</license>

  <exec_depend>fal_core</exec_depend>
  <exec_depend>fal_data</exec_depend>
  <exec_depend>fal_models</exec_depend>
  <exec_depend>fal_ros</exec_depend>
  <exec_depend>python3-alembic</exec_depend>
  <exec_depend>python3-cryptography</exec_depend>
  <exec_depend>python3-fastapi</exec_depend>
  <exec_depend>python3-filelock</exec_depend>
  <exec_depend>python3-httpx</exec_depend>
  <exec_depend>python3-numpy</exec_depend>
  <exec_depend>python3-pil</exec_depend>
  <exec_depend>python3-prometheus-client</exec_depend>
  <exec_depend>python3-pydantic</exec_depend>
  <exec_depend>python3-sklearn</exec_depend>
  <exec_depend>python3-sqlalchemy</exec_depend>
  <exec_depend>python3-uvicorn</exec_depend>
  <exec_depend>rclpy</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
