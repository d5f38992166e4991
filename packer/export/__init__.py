"""A release in the forms that other tools read."""

from packer.export.exporting import Exported, Format, export
from packer.export.sound import decode_clip

__all__ = ["Exported", "Format", "decode_clip", "export"]
