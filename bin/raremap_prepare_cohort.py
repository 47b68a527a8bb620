#!/usr/bin/env python3
"""Selects one trait's samples and rare variants, and fits its null models."""

from raremap.launcher import launch_step

launch_step("prepare_cohort")
