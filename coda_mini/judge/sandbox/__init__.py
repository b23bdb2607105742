"""Running other people's code in a child process, under limits."""
