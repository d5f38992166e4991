"""Where to cut a long recording into clips of one voice each. `pipeline/cutting.py` runs it over a corpus."""
