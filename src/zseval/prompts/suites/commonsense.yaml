version: 1
name: commonsense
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
