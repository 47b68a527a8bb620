#!/usr/bin/env python3
"""Decodes one part of one genotype file into a sparse store and markers."""

from raremap.launcher import launch_step

launch_step("extract_genotypes")
