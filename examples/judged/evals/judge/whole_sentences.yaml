prompt: |
  Could this answer be shown to a customer as it stands? Leave aside whether it is true.

  {{ answer }}
scale:
  0: It begins or ends in the middle of a sentence.
  1: It is made of whole sentences.
examples:
  - {answer: costs 40 euros a, explanation: It is a fragment., score: 0}
