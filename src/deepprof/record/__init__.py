"""Running a program with the runtime inside it, and collecting what that records."""
