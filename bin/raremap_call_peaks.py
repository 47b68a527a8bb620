#!/usr/bin/env python3
"""Calls accessible peaks with MACS."""

from raremap.launcher import launch_step

launch_step("call_peaks")
