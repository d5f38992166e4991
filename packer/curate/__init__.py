"""Finding the expressive material in a corpus: trajectories, contained emotion and pitch contours."""
