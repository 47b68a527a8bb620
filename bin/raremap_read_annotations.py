#!/usr/bin/env python3
"""Reads one annotation file at the stored sites."""

from raremap.launcher import launch_step

launch_step("read_annotations")
