"""The data model of a profile, and its file."""
