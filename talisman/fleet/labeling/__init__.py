"""Sending picks out to people, and taking their labels back."""
