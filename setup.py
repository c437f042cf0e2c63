from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["mmxspec*"]), "mmxspec.configs", "mmxspec_projects"],
    # These live at the top of the repository, as in every OpenMMLab project, and ship so as to work from any directory.
    package_dir={"mmxspec.configs": "configs", "mmxspec_projects": "projects"},
    package_data={
        "mmxspec": ["py.typed"],
        "mmxspec_core": ["py.typed"],
        "mmxspec_core.visualization": ["fonts/*"],
        "mmxspec.configs": ["**/*.py", "**/*.yml"],
        "mmxspec_projects": ["**/*.py"],
    },
    include_package_data=False,
)
