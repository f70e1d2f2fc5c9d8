"""One reader for each format of graphs."""
