# CORE's 22 tasks, in nanochat's order. CoreTask, in catalog.py, says what each key means.

hellaswag_zeroshot:
  title: HellaSwag 0-shot
  kind: question
  file: language_understanding/hellaswag.jsonl
  same_items_as: hellaswag
  shots: 0
  baseline: 25

jeopardy:
  title: Jeopardy
  kind: target
  file: world_knowledge/jeopardy_all.jsonl
  checksum: 187e7f270a440c63d6cf11a57459fdc7e0bce889338225e42cc88e24ee13d52e
  shots: 10
  delimiter: "\nAnswer: "
  baseline: 0

bigbench_qa_wikidata:
  title: Wikidata QA
  kind: target
  file: world_knowledge/bigbench_qa_wikidata.jsonl
  checksum: bb0d22727cb25beffb022c8e8c0c3e1159c8b3c7bd7284603c0d6491f8616265
  shots: 10
  baseline: 0

arc_easy:
  title: ARC-Easy
  kind: question
  file: world_knowledge/arc_easy.jsonl
  checksum: d2d12e59543acf9a5ef6079634a72b30215e36c2fd4236fff3bc855d287b87f5
  shots: 10
  delimiter: "\nAnswer: "
  baseline: 25

arc_challenge:
  title: ARC-Challenge
  kind: question
  file: world_knowledge/arc_challenge.jsonl
  checksum: 1ae3aeedf1951d881cbd5c2e3a31e78a1993d251479afbe4cb413b6707244636
  shots: 10
  delimiter: "\nAnswer: "
  baseline: 25

copa:
  title: COPA
  kind: question
  file: commonsense_reasoning/copa.jsonl
  checksum: 595dca44dec54c849490bd403a3e24a29e3b944065783222ebb0eb1a55298846
  shots: 0
  baseline: 50

commonsense_qa:
  title: CommonsenseQA
  kind: question
  file: commonsense_reasoning/commonsense_qa.jsonl
  checksum: 2771f63f8127c0725b1f6b0ef2cd2ef6469168ae5875fc8d276b25b4f32c8c1a
  shots: 10
  baseline: 20
  corrected_baseline: 40.3

piqa:
  title: PIQA
  kind: question
  file: commonsense_reasoning/piqa.jsonl
  checksum: d2870e73aec5154df3faf259b7700876e11608eebdf69e9d6667435673dbe4e0
  shots: 10
  delimiter: "\nAnswer: "
  baseline: 50

openbook_qa:
  title: OpenBookQA
  kind: question
  file: commonsense_reasoning/openbook_qa.jsonl
  checksum: adb2e5c7f8db810ddad4d6b2bf53dcc86dcc545499f7aafcaf42a8e179476c09
  shots: 0
  baseline: 25

lambada_openai:
  title: LAMBADA
  kind: target
  file: language_understanding/lambada_openai.jsonl
  checksum: 411bfbe5b9054346b6a19299c0242670adbefb9162efd958593cbc0290b8c9dc
  shots: 0
  baseline: 0

hellaswag:
  title: HellaSwag 10-shot
  kind: question
  file: language_understanding/hellaswag.jsonl
  same_items_as: hellaswag
  shots: 10
  baseline: 25

winograd:
  title: Winograd
  kind: blank
  file: language_understanding/winograd_wsc.jsonl
  checksum: 746336c27cd2e39a554cb1b8b4869d0f1ae2577ac5bfe799842d26bca5a5bf5e
  shots: 0
  baseline: 50

winogrande:
  title: WinoGrande
  kind: blank
  file: language_understanding/winogrande.jsonl
  checksum: ea1592526f3bfdd0948ed3acb1b4dfa3f83d23698917118688ee1df7f8d4b8d7
  shots: 0
  baseline: 50

bigbench_dyck_languages:
  title: Dyck languages
  kind: target
  file: symbolic_problem_solving/bigbench_dyck_languages.jsonl
  checksum: 106ba9ac7507c7ab385c5e59c49cd57aa83025abf080d9b2a2661c0d6c6dbcc5
  shots: 10
  baseline: 0

agi_eval_lsat_ar:
  title: LSAT-AR
  kind: question
  file: symbolic_problem_solving/agi_eval_lsat_ar.jsonl
  checksum: 9ffd73480b51746c11627e56239f8b87035eb255cb92c3a58fd64e2e4b65fb56
  shots: 3
  baseline: 20
  corrected_baseline: 25

bigbench_cs_algorithms:
  title: CS algorithms
  kind: target
  file: symbolic_problem_solving/bigbench_cs_algorithms.jsonl
  checksum: 8485683a8c7e7e6c9fc6ca3cc81140fd85edb27f34406a6736d1539cf7ebcb3a
  shots: 10
  baseline: 0

bigbench_operators:
  title: Operators
  kind: target
  file: symbolic_problem_solving/bigbench_operators.jsonl
  checksum: 41e2964ad619c49edd97c22b2c50f922a0241255d906a754bf81a20f4f66b85f
  shots: 10
  baseline: 0

bigbench_repeat_copy_logic:
  title: Repeat copy logic
  kind: target
  file: symbolic_problem_solving/bigbench_repeat_copy_logic.jsonl
  checksum: 8febd2c0080a15680cd17f92bfa30d87abcfac021e646e55d0b8ad69f0cfa767
  shots: 10
  baseline: 0

squad:
  title: SQuAD
  kind: target
  file: reading_comprehension/squad.jsonl
  checksum: git:dc733b8f58ec666c53fd946198c434b819a00680
  shots: 10
  baseline: 0

coqa:
  title: CoQA
  kind: target
  file: reading_comprehension/coqa.jsonl
  checksum: git:028bd4e51326cc43f8394987ae47fbb271aeba9d
  shots: 0
  baseline: 0

boolq:
  title: BoolQ
  kind: question
  file: reading_comprehension/boolq.jsonl
  checksum: 454ff101e614370bb1807fe7ebbda6fdb57e794b9662cc1ccae211bf1ff626c8
  shots: 10
  delimiter: "\nAnswer: "
  baseline: 62

bigbench_language_identification:
  title: Language identification
  kind: question
  file: language_understanding/bigbench_language_identification.jsonl
  checksum: 80c98d8e7ab8213513d1643886229c05c40a6837353b07c19ac7bd860668954e
  shots: 10
  baseline: 9.1
  corrected_baseline: 25
