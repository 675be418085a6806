"""Settings, and how Hydra composes them."""
