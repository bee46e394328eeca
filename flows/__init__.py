"""Prefect flows and deployments over the DVC stages."""
