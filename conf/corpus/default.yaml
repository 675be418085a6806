path: null
sample: null
