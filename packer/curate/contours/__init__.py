"""Families of pitch contours, and how listeners' labels shift their odds."""
