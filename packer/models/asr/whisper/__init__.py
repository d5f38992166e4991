"""OpenAI's Whisper, on our own network. Only `checkpoint` can be imported without torch."""
