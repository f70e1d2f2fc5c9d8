"""The published results: the runs behind each table, and our figures beside the quoted ones."""
