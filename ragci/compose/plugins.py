"""Installed as `hydra_plugins.ragci_plugins`. Hydra imports it at every start."""
