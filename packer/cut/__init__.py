"""Long recordings to clips of a length to train on."""

from packer.cut.command import Account, Cuts, cut, listen_to_part
from packer.cut.plan import Lengths

__all__ = ["Account", "Cuts", "Lengths", "cut", "listen_to_part"]
