before: null
after: null
limit: 20
