from setuptools import find_packages, setup

setup(
    name="fal_offline",
    version="0.1.0",
    packages=find_packages(),
    package_data={"fal_offline.compare": ["experiments/*.yaml", "report.html"]},
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_offline"]),
        ("share/fal_offline", ["package.xml"]),
    ],
)
