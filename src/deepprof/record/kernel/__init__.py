"""What the kernel tells of the program, through `perf_event_open`."""
