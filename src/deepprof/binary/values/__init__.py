"""A function's arguments and its result: from an expression to the way of reading it."""
