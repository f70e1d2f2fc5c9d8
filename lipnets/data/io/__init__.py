"""What the readers stand on: archives, downloads, the cache and the limits."""
