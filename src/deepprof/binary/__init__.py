"""ELF files: their sleds, their functions, and finding those by name."""
