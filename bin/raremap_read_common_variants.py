#!/usr/bin/env python3
"""Decodes the common variants of one genotype file near the hits of every trait and group."""

from raremap.launcher import launch_step

launch_step("read_common_variants")
