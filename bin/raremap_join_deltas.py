#!/usr/bin/env python3
"""Joins the shards' predictions into one table."""

from raremap.launcher import launch_step

launch_step("join_deltas")
