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
  hellaswag:
    context: "{{ question }}"
  winogrande:
    context: "{{ before }}{{ option }}"
    domain: "{{ option }}"
    continuation: " {{ after | trim }}"
  arc-easy:
    context: "Question: {{ question }}\nAnswer:"
  arc-challenge:
    context: "Question: {{ question }}\nAnswer:"
  boolq:
    question: "{{ context }}\nQuestion: {{ question }}"
    context: "{{ question }}\nAnswer:"
  mmlu:
    preamble: "The following are multiple choice questions (with answers) about {{ group | replace('_', ' ') }}.\n\n"
    question: "{{ question | trim }}"
    context: "{{ question }}\n{{ options | lettered | join('\n') }}\nAnswer:"
    continuation: " {{ letter }}"
