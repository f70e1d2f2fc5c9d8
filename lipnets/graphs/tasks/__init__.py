"""ERNN's four tasks on graphs."""
