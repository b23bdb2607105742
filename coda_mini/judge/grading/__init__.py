"""`coda-mini grade` and `coda-mini handout`: from the files handed in to a grade for each student."""
