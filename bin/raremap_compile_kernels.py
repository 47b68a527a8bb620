#!/usr/bin/env python3
"""Compiles the Numba kernels once for all tasks."""

from raremap.launcher import launch_step

launch_step("compile_kernels")
