#!/usr/bin/env python3
"""Reduces one shard to the statistics that weights are learned from."""

from raremap.launcher import launch_step

launch_step("screen_genes")
