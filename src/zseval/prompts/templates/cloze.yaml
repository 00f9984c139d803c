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
    continuation: "{{ space }}{{ option }}"
  blank:
    context: "{{ filled_start }}"
    domain: "{{ filled_start }}"
    continuation: "{{ filled_rest }}"
benchmarks:
  piqa:
    context: "Goal: {{ question }}\nAnswer:"
