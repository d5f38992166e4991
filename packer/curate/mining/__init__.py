"""Chains of clips along which a score moves steadily."""
