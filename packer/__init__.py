"""Turns speech recordings into an audited TTS training set."""
