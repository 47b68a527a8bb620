#!/usr/bin/env python3
"""Predicts one shard's variant effects with Enformer."""

from raremap.launcher import launch_step

launch_step("predict_deltas")
