"""Families of pitch contours, and how listeners' labels shift their odds."""

from packer.curate.contours.families import Family
from packer.curate.contours.judgments import Distribution
from packer.curate.contours.lift import Lift
from packer.curate.contours.study import ContourStudy, Member, find_contours

__all__ = ["ContourStudy", "Distribution", "Family", "Lift", "Member", "find_contours"]
