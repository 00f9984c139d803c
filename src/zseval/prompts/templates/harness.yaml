# What lm-evaluation-harness 0.4.13 sends. There is no general context, so it takes no user's file.
version: 1
name: harness
tokenize: joint
question: "{{ question }}"
option: "{{ option }}"
domain: ""
continuation: " {{ option }}"
benchmarks:
  csqa:
    question: "{{ question | trim }}"
    context: "Question: {{ question }}\n{{ options | lettered | join('\n') }}\nAnswer:"
    continuation: " {{ letter }}"
  copa:
    question: "{{ (context | trim)[:-1] }}"
    option: "{{ option[0] | lower }}{{ option[1:] }}"
    context: "{{ question }} {{ 'because' if asks_for == 'cause' else 'therefore' }}"
    continuation: "  {{ option }}"
  obqa:
    context: "{{ question }}"
  piqa:
    context: "Question: {{ question }}\nAnswer:"
  siqa:
    question: "{{ context }} {{ question }}"
    context: "Q: {{ question }}\nA:"
