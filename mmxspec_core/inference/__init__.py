"""Model specs, preprocessing, postprocessing and the runtimes of exports."""
