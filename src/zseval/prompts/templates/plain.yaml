# The paper's prompt without the list of options (Ma 2023, arXiv:2304.06962). Every space counts.
version: 1
name: plain
tokenize: separate
question: "{{ context }}{{ ' ' if context }}{{ question }}"
option: "{{ option }}"
context: "{{ question }} The answer is: "
domain: " The answer is: "
continuation: "{{ option }}"
benchmarks:
  csqa:
    question: "{{ question[:-1] if question[-1] in '?.!' else question }}"
    option: "{{ option | lower }}"
    context: " {{ question }}? the answer is:"
    domain: " the answer is:"
    continuation: ' "{{ option }}"'
  copa:
    question: "{{ context[:-1] }}"
    option: "{{ option[0] | lower }}{{ option[1:] }}"
    context: " {{ question }} {{ 'because' if asks_for == 'cause' else 'so' }}"
    domain: " {{ 'because' if asks_for == 'cause' else 'so' }}"
    continuation: " {{ option }}"
  obqa:
    context: "{{ question }}"
    domain: " the answer is:"
    continuation: " {{ option }}"
  file:
    tokenize: joint
