path: null
include: []
exclude: []
sample: null
