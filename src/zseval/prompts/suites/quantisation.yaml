version: 1
name: quantisation
split: harness
formats: [harness]
rules: [per-char, sum]
benchmarks:
  wikitext-chunks: {kl: true}
  boolq: {rules: [sum, per-char]}
  piqa:
  siqa: {rules: [sum, per-char]}
  hellaswag:
  winogrande: {rules: [sum]}
  arc-easy:
  arc-challenge:
  obqa:
