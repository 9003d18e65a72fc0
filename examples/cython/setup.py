"""Builds norms.pyx: python setup.py build_ext --inplace"""

from Cython.Build import cythonize
from setuptools import Extension, setup

import weavepy as wp

norms = Extension(
    "norms",
    ["norms.pyx"],
    include_dirs=[wp.get_include()],
    libraries=["weave"],
    library_dirs=[wp.get_library_dir()],
    runtime_library_dirs=[wp.get_library_dir()],
)
setup(ext_modules=cythonize([norms], include_path=[wp.get_include()]))
