#!/usr/bin/env python3
"""Learns one trait and group's annotation weights for each fold."""

from raremap.launcher import launch_step

launch_step("fit_weights")
