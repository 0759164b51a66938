from setuptools import find_packages, setup

setup(
    name="fal_robot",
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_robot"]),
        ("share/fal_robot", ["package.xml"]),
    ],
    entry_points={"console_scripts": ["robot = fal_robot.main:main"]},
)
