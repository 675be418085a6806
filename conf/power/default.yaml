drop: 0.05
rate: 0.8
questions: null
churn: null
correlation: null
