from pathlib import Path

from setuptools import find_packages, setup


def list_data_files(name):
    """Return the `data_files` entry for `name`, a symlink to a top-level directory of the repository."""
    files = [file for file in sorted(Path(name).glob("*.*")) if file.is_file()]
    return f"share/fal_bringup/{name}", [str(file) for file in files]


setup(
    name="fal_bringup",
    version="0.1.0",
    packages=find_packages(),
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/fal_bringup"]),
        ("share/fal_bringup", ["package.xml"]),
        list_data_files("launch"),
        list_data_files("config"),
    ],
    entry_points={"console_scripts": ["fal = fal_bringup.cli.main:main"]},
)
