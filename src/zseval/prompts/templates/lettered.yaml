# `listed` with a letter before each option, and the letter scored (Ma 2023, arXiv:2304.06962).
version: 1
name: lettered
tokenize: joint
question: "{{ context }}{{ ' ' if context }}{{ question }}"
option: "{{ option }}"
context: "Given answers in square brackets [], choose the best for the question. Answers: {{ options | lettered }}. Question: {{ question }} The best answer is: "
domain: "Given answers in square brackets [], choose the best one. Answers: {{ options | lettered }}. The best answer is: "
continuation: "{{ letter }}"
kinds:
  completion:
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options | lettered }}. Sentence: {{ question }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options | lettered }}. The best completion is: "
    continuation: " {{ letter }}"
benchmarks:
  file:
    question: "{{ context }}{{ space }}{{ question }}"
  csqa:
    tokenize: separate
    question: "{{ (question[:-1] if question[-1] in '?.!' else question) | lower }}"
    option: "{{ option | lower }}"
    context: "Given answers in square brackets [], choose the best for the question. Answers: {{ options | lettered }}. Question:  {{ question }}? The best answer is: "
    continuation: ' "{{ letter }}"'
  copa:
    tokenize: separate
    question: "{{ context[:-1] }}"
    option: "{{ option[0] | lower }}{{ option[1:] }}"
    context: " Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options | lettered }}. Sentence: {{ question }} {{ 'because' if asks_for == 'cause' else 'so' }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options | lettered }}. {{ 'because' if asks_for == 'cause' else 'so' }}. The best completion is: "
    continuation: " {{ letter }}"
  obqa:
    tokenize: separate
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options | lettered }}. Sentence: {{ question }}. The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options | lettered }}. The best completion is: "
    continuation: " {{ letter }}"
  piqa:
    tokenize: separate
    context: "Given answers in square brackets [], choose the one that best completes the sentence. Answers: {{ options | lettered }}. Sentence: {{ question }} The best completion is: "
    domain: "Given answers in square brackets [], choose the best one. Answers: {{ options | lettered }}. The best completion is: "
  siqa:
    tokenize: separate
