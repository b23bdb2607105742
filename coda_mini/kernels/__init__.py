"""Device code: the two mainloops, the elementwise kernel, and the tile I/O that they share."""
