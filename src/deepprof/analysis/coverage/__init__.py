"""Questions about coverage profiles."""
