#!/usr/bin/env python3
"""Orders the stored variants, and computes each sample's call rate."""

from raremap.launcher import launch_step

launch_step("index_variants")
