"""Run folders: training in them, and what the commands ask of a kind."""
