"""The kinds of graph model, as the commands see them."""
