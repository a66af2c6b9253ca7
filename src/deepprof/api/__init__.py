"""What programs use, by way of the package itself: `deepprof.load`. The commands use it too."""
