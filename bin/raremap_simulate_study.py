#!/usr/bin/env python3
"""Simulates the demo's study."""

from raremap.launcher import launch_step

launch_step("simulate_study")
