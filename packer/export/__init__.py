"""A release in the forms that other tools read."""

from packer.export.decoding import decode_clip
from packer.export.exporting import export
from packer.export.summary import Exported
from packer.export.trainers import TRAINERS, Format

__all__ = ["TRAINERS", "Exported", "Format", "decode_clip", "export"]
