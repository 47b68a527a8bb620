#!/usr/bin/env python3
"""Estimates kinship and PCs."""

from raremap.launcher import launch_step

launch_step("estimate_structure")
