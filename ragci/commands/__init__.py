"""One module a command. They only wire the lower layers together."""
