"""What deepprof shows of a profile or a binary, on a terminal or as JSON."""
