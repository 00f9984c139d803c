version: 1
name: paper
formats: [plain, listed]
rules: [sum, pmi]
benchmarks: [csqa, copa, obqa, piqa, siqa]
