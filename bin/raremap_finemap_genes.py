#!/usr/bin/env python3
"""Ranks the variants of one shard's significant genes."""

from raremap.launcher import launch_step

launch_step("finemap_genes")
