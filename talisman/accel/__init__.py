"""Devices, and every use of a private torch or timm API, each behind a probe with a plain fallback."""
