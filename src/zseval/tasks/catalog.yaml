# The built-in benchmarks. catalog.py says what each key means.

# The paper's five come as their authors' files, pinned by hash.
csqa:
  title: CommonsenseQA
  credit: Talmor, Herzig, Lourie and Berant, NAACL 2019
  licence: MIT
  lm_eval: commonsense_qa
  columns: {question: question, options: choices, answer: answerKey}
  reader: read_stems
  splits:
    dev:
      files: &csqa-dev
        - path: csqa/dev_rand_split.jsonl
          sha256: 3210497fdaae614ac085d9eb873dd7f4d49b6f965a93adadc803e1229fd8a02a
          urls:
            - https://s3.amazonaws.com/commensenseqa/dev_rand_split.jsonl  # misspelt at the source
            - https://raw.githubusercontent.com/kojima-takeshi188/zero_shot_cot/5ef330fcdeec0cd26aee27943504f91f8ec1c33c/dataset/CommonsenseQA/dev_rand_split.jsonl
    harness:
      files: *csqa-dev

copa:
  title: COPA
  credit: Roemmele, Bejan and Gordon, AAAI Spring Symposium 2011
  licence: BSD-2-Clause
  lm_eval: copa
  row: copa_row
  reader: read_copa
  splits:
    dev:
      files: &copa-dev
        - path: copa/copa-dev.xml
          sha256: 6251d7d99de4cbc6a2c3323923213e5e73071d286039b97a0908736e2be093bc
          member: COPA-resources/datasets/copa-dev.xml
          urls: &copa-urls
            - https://asgordon.github.io/downloads/COPA-resources.tgz
            - https://raw.githubusercontent.com/asgordon/asgordon.github.io/14496936a3bed7b386aa8f517656d6f91e3fa77a/downloads/COPA-resources.tgz
    test:
      files:
        - path: copa/copa-test.xml
          sha256: 640824681bde78a7592726504d7d9bab294e5de26072d973307fa80d34919d92
          member: COPA-resources/datasets/copa-test.xml
          urls: *copa-urls
    harness:
      skip: 400
      files: *copa-dev

obqa:
  title: OpenBookQA
  credit: Mihaylov, Clark, Khot and Sabharwal, EMNLP 2018
  licence: no licence stated
  lm_eval: openbookqa
  columns: {question: question_stem, options: choices, answer: answerKey}
  reader: read_stems
  splits:
    dev:
      files:
        - path: obqa/dev.jsonl
          sha256: a08f720be757a0f0b6aaf8e1e1162c2b05a882c9c031d2559ba3d5467d023466
          member: OpenBookQA-V1-Sep2018/Data/Main/dev.jsonl
          urls: &obqa-urls
            - https://ai2-public-datasets.s3.amazonaws.com/open-book-qa/OpenBookQA-V1-Sep2018.zip
            - https://s3-us-west-2.amazonaws.com/ai2-website/data/OpenBookQA-V1-Sep2018.zip
    test:
      files: &obqa-test
        - path: obqa/test.jsonl
          sha256: feb2bd9bfa6161dca4c44ce90e51e8cdada83eb5061407fcdc5005e44aaf2313
          member: OpenBookQA-V1-Sep2018/Data/Main/test.jsonl
          urls: *obqa-urls
    harness:
      files: *obqa-test

piqa:
  title: PIQA
  credit: Bisk, Zellers, Le Bras, Gao and Choi, AAAI 2020
  licence: AFL-3.0
  lm_eval: piqa
  row: piqa_row
  reader: read_piqa
  splits:
    dev:
      files: &piqa-dev
        - path: piqa/valid.jsonl
          sha256: 93503cc97c679e459b065c3d13e848282e44b2a25213985bed3e5d458abef72d
          urls:
            - https://yonatanbisk.com/piqa/data/valid.jsonl
            - https://raw.githubusercontent.com/ybisk/ybisk.github.io/21edab439af693b961be2f069e8690a88d3b4e37/piqa/data/valid.jsonl
        - path: piqa/valid-labels.lst
          sha256: b4192dc3a2a0363d9d60ccf79800cbbe2f32ebb17726efdde6970e0b8131bceb
          urls:
            - https://yonatanbisk.com/piqa/data/valid-labels.lst
            - https://raw.githubusercontent.com/ybisk/ybisk.github.io/21edab439af693b961be2f069e8690a88d3b4e37/piqa/data/valid-labels.lst
    harness:
      files: *piqa-dev

siqa:
  title: Social IQa
  credit: Sap, Rashkin, Chen, Le Bras and Choi, EMNLP 2019
  licence: CC-BY-4.0
  lm_eval: social_iqa
  row: siqa_row
  reader: read_siqa
  splits:
    dev:
      files: &siqa-dev
        - path: siqa/dev.jsonl
          sha256: d8128dfe60783a9971b954ca82dd57b87b05d5d40468876d51a8e1ad2c557465
          member: socialiqa-train-dev/dev.jsonl
          urls: &siqa-urls
            - https://storage.googleapis.com/ai2-mosaic/public/socialiqa/socialiqa-train-dev.zip
            - https://raw.githubusercontent.com/kashrest/socialiqa-nlp244/3d4a82ed0b3df82e14769d94c2e9d5dca291bd33/socialiqa-train-dev.zip
        - path: siqa/dev-labels.lst
          sha256: 2d882ff71969d3980d37dd07aecdf9093c6e63e27c670f3a203bcf3b9b74bc05
          member: socialiqa-train-dev/dev-labels.lst
          urls: *siqa-urls
    harness:
      files: *siqa-dev

# The rest are files on the Hub, pinned by their items.
hellaswag:
  title: HellaSwag
  credit: Zellers et al. 2019
  licence: rights disputed
  lm_eval: hellaswag
  kind: completion
  row: hellaswag_row
  telltale: [ctx_a, ctx_b, endings]
  scored:
    path: hellaswag/validation.parquet
    repository: Rowan/hellaswag
    revision: 218ec52e09a7e7462a5400043bb9a69a41d06b76
    file: data/validation-00000-of-00001.parquet
    items: 10042
    digest: "e306cd40d336dd242171d518517d0043"

winogrande:
  title: WinoGrande
  credit: Sakaguchi et al. 2020
  licence: CC-BY
  lm_eval: winogrande
  kind: blank
  row: winogrande_row
  telltale: [sentence, option1, option2, answer]
  scored:
    path: winogrande/validation.parquet
    repository: allenai/winogrande
    revision: 01e74176c63542e6b0bcb004dcdea22d94fb67b5
    file: winogrande_xl/validation-00000-of-00001.parquet
    items: 1267
    digest: "fb1e8b2a27f6715733074560fc73ccca"

arc-easy:
  title: ARC-Easy
  credit: Clark et al. 2018
  licence: CC-BY-SA-4.0
  lm_eval: arc_easy
  columns: {question: question, options: choices, answer: answerKey, id: id}
  scored:
    path: arc-easy/test.parquet
    repository: allenai/ai2_arc
    revision: 210d026faf9955653af8916fad021475a3f00453
    file: ARC-Easy/test-00000-of-00001.parquet
    items: 2376
    digest: "163b3ce0728cfde629a05e4d8c6cf855"
  examples:
    path: arc-easy/validation.parquet
    repository: allenai/ai2_arc
    revision: 210d026faf9955653af8916fad021475a3f00453
    file: ARC-Easy/validation-00000-of-00001.parquet
    items: 570
    digest: "5295b711c8acc0fdfb28bd3b56930624"

arc-challenge:
  title: ARC-Challenge
  credit: Clark et al. 2018
  licence: CC-BY-SA-4.0
  lm_eval: arc_challenge
  columns: {question: question, options: choices, answer: answerKey, id: id}
  scored:
    path: arc-challenge/test.parquet
    repository: allenai/ai2_arc
    revision: 210d026faf9955653af8916fad021475a3f00453
    file: ARC-Challenge/test-00000-of-00001.parquet
    items: 1172
    digest: "6a35a76ef9a22967954aed0b678c3d6c"
  examples:
    path: arc-challenge/validation.parquet
    repository: allenai/ai2_arc
    revision: 210d026faf9955653af8916fad021475a3f00453
    file: ARC-Challenge/validation-00000-of-00001.parquet
    items: 299
    digest: "26090d1046c2c21326725f4aea93ec01"

boolq:
  title: BoolQ
  credit: Clark et al. 2019
  licence: CC-BY-SA-3.0
  lm_eval: boolq
  row: boolq_row
  scored:
    path: boolq/validation.parquet
    repository: aps/super_glue
    revision: 3de24cf8022e94f4ee4b9d55a6f539891524d646
    file: boolq/validation-00000-of-00001.parquet
    items: 3270
    digest: "63df0b888cba9a13bf36cd69bab85b4d"

mmlu:
  title: MMLU
  credit: Hendrycks et al. 2021
  licence: MIT
  lm_eval: mmlu
  columns: {question: question, options: choices, answer: answer, group: subject}
  scored:
    path: mmlu/test.parquet
    repository: cais/mmlu
    revision: c30699e8356da336a370243923dbaf21066bb9fe
    file: all/test-00000-of-00001.parquet
    items: 14042
    digest: "95a23b04b731107003ab12eb663bde38"
  examples:
    path: mmlu/dev.parquet
    repository: cais/mmlu
    revision: c30699e8356da336a370243923dbaf21066bb9fe
    file: all/dev-00000-of-00001.parquet
    items: 285
    digest: "b0b44438a10ff1de36ef7496a893454f"

lambada:
  title: LAMBADA
  credit: Paperno et al. 2016, in OpenAI's version
  lm_eval: lambada_openai
  kind: target
  row: lambada_row
  scored:
    path: lambada/lambada_test_en.jsonl
    repository: EleutherAI/lambada_openai
    revision: 900124bf3b8235c6daf21033af9948b3f07346c4
    file: data/lambada_test_en.jsonl
    items: 5153
    digest: "50eaaf0bfa1bd073b31d58c2282cf0ce"

wikitext:
  title: WikiText by article
  credit: Merity et al. 2016
  lm_eval: wikitext
  kind: text
  documents: articles
  cleaning: cleaned
  scored: &wikitext-file
    path: wikitext/test.parquet
    repository: Salesforce/wikitext
    revision: b08601e04326c79dfdd32d625aee71d232d685c3
    file: wikitext-2-raw-v1/test-00000-of-00001.parquet
    items: 62
    digest: "347b9a9e3e94ba98bc578713667bf11a"

wikitext-joined:
  title: WikiText joined
  credit: Merity et al. 2016
  kind: text
  documents: joined
  windows: fixed
  scored:
    <<: *wikitext-file
    items: 1
    digest: "f32cd21403a7fc28024da89df1165b92"

wikitext-chunks:
  title: WikiText in chunks
  credit: Merity et al. 2016
  kind: text
  documents: whole_file
  windows: chunks
  scored:
    <<: *wikitext-file
    items: 1
    digest: "a4b31ba6df3f374764ad27549aad59a6"
