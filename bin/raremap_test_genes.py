#!/usr/bin/env python3
"""Runs every test on one shard's genes."""

from raremap.launcher import launch_step

launch_step("test_genes")
