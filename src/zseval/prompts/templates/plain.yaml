# The paper's prompt without the list of options (Ma 2023, arXiv:2304.06962). Every space counts.
version: 1
name: plain
tokenize: joint
question: "{{ context }}{{ ' ' if context }}{{ question }}"
option: "{{ option }}"
context: "{{ question }} The answer is: "
domain: " The answer is: "
continuation: "{{ option }}"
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
  file:
    question: "{{ context }}{{ space }}{{ question }}"
  csqa:
    tokenize: separate
    question: "{{ question[:-1] if question[-1] in '?.!' else question }}"
    option: "{{ option | lower }}"
    context: " {{ question }}? the answer is:"
    domain: " the answer is:"
    continuation: ' "{{ option }}"'
  copa:
    tokenize: separate
    question: "{{ context[:-1] }}"
    option: "{{ option[0] | lower }}{{ option[1:] }}"
    context: " {{ question }} {{ 'because' if asks_for == 'cause' else 'so' }}"
    domain: " {{ 'because' if asks_for == 'cause' else 'so' }}"
    continuation: " {{ option }}"
  obqa:
    tokenize: separate
    context: "{{ question }}"
    domain: " the answer is:"
    continuation: " {{ option }}"
  piqa:
    tokenize: separate
  siqa:
    tokenize: separate
