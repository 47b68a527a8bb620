#!/usr/bin/env python3
"""Tests one shard's hits again, given the associated common variants near them."""

from raremap.launcher import launch_step

launch_step("condition_genes")
