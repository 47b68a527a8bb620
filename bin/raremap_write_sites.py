#!/usr/bin/env python3
"""Writes the variants to annotate as a sites-only VCF."""

from raremap.launcher import launch_step

launch_step("write_sites")
