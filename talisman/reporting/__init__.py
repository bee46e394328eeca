"""Plots and offline pages."""
