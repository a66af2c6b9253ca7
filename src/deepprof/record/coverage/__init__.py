"""Recording which functions run."""
