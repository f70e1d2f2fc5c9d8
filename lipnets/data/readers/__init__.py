"""One reader for each format of images and arrays."""
