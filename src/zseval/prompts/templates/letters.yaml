# After the multiple-choice form of Ai2's OLMES. The domain view is the context with no question.
version: 1
name: letters
tokenize: joint
context: "Question: {{ question }}\n {{ options | lettered | join('\n ') }}\nAnswer:"
continuation: " {{ letter }}"
benchmarks:
  piqa:
    context: "Goal: {{ question }}\n {{ options | lettered | join('\n ') }}\nAnswer:"
