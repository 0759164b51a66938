from setuptools import find_packages, setup

setup(
    name="fal_cloud",
    version="0.1.0",
    packages=find_packages(),
    package_data={"fal_cloud.web": ["static/*.*", "static/*/*.*"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_cloud"]),
        ("share/fal_cloud", ["package.xml"]),
    ],
    entry_points={"console_scripts": ["cloud = fal_cloud.main:main"]},
)
