"""Seeds, workers, progress, errors and the stored format."""
