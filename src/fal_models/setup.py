from setuptools import find_packages, setup

setup(
    name="fal_models",
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_models"]),
        ("share/fal_models", ["package.xml"]),
    ],
)
