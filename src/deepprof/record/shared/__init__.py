"""What deepprof and the runtime share: memory, its layout, the clock and the options."""
