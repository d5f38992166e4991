"""Plan, work, publish. `planning` reads metadata, `unit` does the work on clips, `assembly` writes shards."""
