version: 1
name: quantisation
split: harness
formats: [harness]
rules: [per-char, sum]
benchmarks:
  wikitext-chunks: {kl: true}
  commonsense: {suite: commonsense}
