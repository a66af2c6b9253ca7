"""Where coverage can put a probe in a file, with sleds or without, and the stubs for it."""
