# After the multiple-choice form of Ai2's OLMES. The domain view is the context with no question.
version: 1
name: letters
tokenize: joint
context: "Question: {{ question }}\n {{ options | lettered | join('\n ') }}\nAnswer:"
continuation: " {{ letter }}"
kinds:
  completion:
    context: "{{ question }}\nChoose the best continuation:\n {{ options | lettered | join('\n ') }}\nAnswer:"
benchmarks:
  piqa:
    context: "Goal: {{ question }}\n {{ options | lettered | join('\n ') }}\nAnswer:"
