"""Bounds on input, well above real use. Anything past one is refused in bounded memory."""

MAX_CLIP_S = 4 * 3600
MAX_RECORDING_S = 24 * 3600  # one that is cut, or of which clips are spans
MAX_AUDIO_BYTES = 4 << 30
MAX_RECORD_BYTES = 64 << 20  # one manifest row or annotation record
MAX_JSON_FILE_BYTES = 1 << 30  # a JSON list is read whole; JSON Lines have no limit
MAX_WORKBOOK_BYTES = 1 << 30  # unpacked
MAX_WORKBOOK_CELLS = 50_000_000  # in one sheet, empty ones included
MAX_SIDECAR_BYTES = 256 << 20  # unpacked
MAX_ID_CHARS = 4096

LONG_CLIP_S = 120  # longer clips are packed, but flagged as too long to train on
