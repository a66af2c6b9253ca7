"""Why slow invocations are slow."""
