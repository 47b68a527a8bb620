#!/usr/bin/env python3
"""Checks the parameters and the head of every input, and writes the plan."""

from raremap.launcher import launch_step

launch_step("plan_study")
