_target_: hydra_plugins.ragci_plugins.HalvingSweeper
# Hydra's usual place for a search space. It adds to sweep.space.
params: null
