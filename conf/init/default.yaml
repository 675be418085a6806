ci: null
source: null
