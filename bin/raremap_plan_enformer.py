#!/usr/bin/env python3
"""Validates the variants, downloads the model, and partitions the variants into shards."""

from raremap.launcher import launch_step

launch_step("plan_enformer")
