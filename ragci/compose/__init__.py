"""All Hydra and OmegaConf code: layering, validation and building components."""
