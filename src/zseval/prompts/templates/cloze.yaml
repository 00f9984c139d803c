# The cloze form of Ai2's OLMES.
version: 1
name: cloze
tokenize: joint
context: "Question: {{ question }}\nAnswer:"
domain: "Answer:"
continuation: " {{ option }}"
benchmarks:
  piqa:
    context: "Goal: {{ question }}\nAnswer:"
