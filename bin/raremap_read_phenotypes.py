#!/usr/bin/env python3
"""Splits the phenotype table into a sample list and one file for each trait."""

from raremap.launcher import launch_step

launch_step("read_phenotypes")
