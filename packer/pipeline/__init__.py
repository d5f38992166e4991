"""The pipeline runs stages over a corpus. A build then composes text and writes shards."""
