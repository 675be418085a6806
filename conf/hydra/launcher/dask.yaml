_target_: hydra_plugins.ragci_plugins.DaskLauncher
# A running scheduler, such as tcp://10.0.0.5:8786. With null, workers start on this machine.
address: null
# How many workers to start on this machine; null is one a core.
n_workers: null
# Seconds to wait for the scheduler, and for a worker while there is none.
timeout: 120
