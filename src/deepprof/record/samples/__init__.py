"""True times, from stacks that are sampled and unwound outside the program."""
