"""The tasks that ship. Each is a plain file, as a user would write it."""
