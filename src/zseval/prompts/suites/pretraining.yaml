version: 1
name: pretraining
split: harness
formats: [harness]
rules: [per-char, sum]
benchmarks:
  wikitext:
  lambada:
  commonsense: {suite: commonsense}
