#!/usr/bin/env python3
"""Reads one group's files as genes with intervals or lists of variants."""

from raremap.launcher import launch_step

launch_step("build_sets")
