from setuptools import find_packages, setup

setup(
    name="fal_ros",
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_ros"]),
        ("share/fal_ros", ["package.xml"]),
    ],
    package_data={"fal_ros": ["profiles/*.xml"]},
)
