a: null
b: null
gate: false
