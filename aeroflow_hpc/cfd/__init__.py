"""Campaigns that drive CFD solvers as separate processes."""
