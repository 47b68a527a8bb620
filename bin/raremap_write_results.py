#!/usr/bin/env python3
"""Adds the fine-mapping tables, the summary and the report."""

from raremap.launcher import launch_step

launch_step("write_results")
