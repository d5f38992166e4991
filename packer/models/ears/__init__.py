"""Humaneness Ears: emotions, traits of the voice and vocal bursts. torch is imported only when it loads."""
