version: 1
name: card
split: harness
formats: [harness]
rules: [per-char, sum]
benchmarks:
  boolq: {rules: [sum, per-char]}
  piqa:
  siqa: {rules: [sum, per-char]}
  hellaswag:
  winogrande: {rules: [sum]}
  arc-easy:
  arc-challenge:
  obqa:
  mmlu: {rules: [sum], shots: 5}
