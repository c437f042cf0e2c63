"""Images, plots and tables."""
