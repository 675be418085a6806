cluster: group
resamples: 10000
