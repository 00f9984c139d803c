# The paper's engineered prompt (Ma 2023, arXiv:2304.06962). Every space counts.
# A list prints as Python prints it: ['bank', "driver's seat"].
version: 1
name: listed
tokenize: joint
question: "{{ context }}{{ ' ' if context }}{{ question }}"
option: "{{ option }}"
context: "Given answers in square brackets [], choose the best for the question. Answers: {{ options }}. Question: {{ question }} The best answer is: "
domain: "Given answers in square brackets [], choose the best one. Answers: {{ options }}. The best answer is: "
continuation: "{{ option }}"
kinds:
  completion:
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options }}. Sentence: {{ question }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options }}. The best completion is: "
    continuation: " {{ option }}"
benchmarks:
  file:
    question: "{{ context }}{{ space }}{{ question }}"
  csqa:
    tokenize: separate
    question: "{{ (question[:-1] if question[-1] in '?.!' else question) | lower }}"
    option: "{{ option | lower }}"
    context: "Given answers in square brackets [], choose the best for the question. Answers: {{ options }}. Question:  {{ question }}? The best answer is: "
    continuation: ' "{{ option }}"'
  copa:
    tokenize: separate
    question: "{{ context[:-1] }}"
    option: "{{ option[0] | lower }}{{ option[1:] }}"
    context: " Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options }}. Sentence: {{ question }} {{ 'because' if asks_for == 'cause' else 'so' }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options }}. {{ 'because' if asks_for == 'cause' else 'so' }}. The best completion is: "
    continuation: " {{ option }}"
  obqa:
    tokenize: separate
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options }}. Sentence: {{ question }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options }}. The best completion is: "
    continuation: " {{ option }}"
  piqa:
    tokenize: separate
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options }}. Sentence: {{ question }} The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options }}. The best completion is: "
  siqa:
    tokenize: separate
