"""Questions asked of a stored profile."""
