# The cloze form of Ai2's OLMES.
version: 1
name: cloze
tokenize: joint
context: "Question: {{ question }}\nAnswer:"
domain: "Answer:"
continuation: " {{ option }}"
kinds:
  completion:
    context: "{{ question }}"
    domain: ""
    continuation: " {{ option }}"
  blank:
    context: "{{ before }}{{ option }}"
    domain: "{{ option }}"
    continuation: " {{ after | trim }}"
benchmarks:
  piqa:
    context: "Goal: {{ question }}\nAnswer:"
