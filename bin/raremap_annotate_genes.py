#!/usr/bin/env python3
"""Assigns variants and annotations to one trait and group's genes, and partitions them into shards."""

from raremap.launcher import launch_step

launch_step("annotate_genes")
