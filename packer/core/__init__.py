"""Records, errors, files, processes and the cache: what every other package builds on."""
