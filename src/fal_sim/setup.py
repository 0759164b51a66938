from setuptools import find_packages, setup

setup(
    name="fal_sim",
    version="0.1.0",
    packages=find_packages(),
    package_data={"fal_sim.gazebo": ["*.jinja"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_sim"]),
        ("share/fal_sim", ["package.xml"]),
    ],
)
