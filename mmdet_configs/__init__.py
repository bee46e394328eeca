"""Ordinary MMDetection configs."""
