#!/usr/bin/env python3
"""Scores enhancer-gene links by the ABC model."""

from raremap.launcher import launch_step

launch_step("predict_links")
