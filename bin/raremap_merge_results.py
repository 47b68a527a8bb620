#!/usr/bin/env python3
"""Merges the shards into the result tables, and selects the genes to fine-map."""

from raremap.launcher import launch_step

launch_step("merge_results")
