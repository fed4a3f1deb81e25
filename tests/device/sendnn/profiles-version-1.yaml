- name: Granite 8B
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 40, hidden_size: 4096, vocab_size: [49159, 100352]}
  setups:
    - {cards: 1, context: 8192, seats: 4, blocks: 516}
    - &one_card {cards: 1, context: 3072, seats: 16, blocks: 784}
    - {cards: 2, context: 8192, seats: 4, blocks: 516}
    - &four_cards
      cards: 4
      context: 32768
      seats: 32
      blocks: 8192
      volume: 131072
      env: {FLEX_HDMA_P2PSIZE: "268435456", FLEX_HDMA_COLLSIZE: "33554432"}

- name: Granite 8B, FP8
  fp8: true
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 40, hidden_size: 4096, vocab_size: [49159, 100352]}
  setups: &eight_billion [*one_card, *four_cards, {<<: *four_cards, context: 16384, seats: 4}]

- name: Llama 3.1 8B
  match: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, vocab_size: 128256}
  setups: *eight_billion

- name: Granite 4.1 30B
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 64, hidden_size: 4096, vocab_size: 100352}
  setups: [{<<: *four_cards, blocks: 2080}]

- name: Granite SWA 20B
  match: {model_type: granite_swa, num_hidden_layers: 44, hidden_size: 4096, vocab_size: 100352}
  setups: [*four_cards]

- name: Granite Vision 3.3 2B
  match: {model_type: granite, num_hidden_layers: 40, hidden_size: 2048, vocab_size: 49156}
  setups:
    - {cards: 1, context: 8192, seats: 16, blocks: 2064}
    - {cards: 2, context: 16384, seats: 16, blocks: 4112, volume: 131072}
    - *four_cards

- name: Mistral Small 3.2 24B
  not_on: [s390x]
  match: {model_type: mistral, num_hidden_layers: 40, hidden_size: 5120, vocab_size: 131072}
  setups: [{cards: 2, context: 8192, seats: 32, blocks: 4128}, *four_cards]

- name: Ministral 3 14B
  match: {model_type: ministral3, num_hidden_layers: 40, hidden_size: 5120, vocab_size: 131072}
  setups: &ministral [{cards: 1, context: 4096, seats: 32, blocks: 2080}, *four_cards]

- name: Ministral 3 8B
  match: {model_type: ministral3, num_hidden_layers: 34, hidden_size: 4096, vocab_size: 131072}
  setups: *ministral

- name: Granite Embedding 30M and 107M
  match: {model_type: [roberta, xlm-roberta], num_hidden_layers: 6, hidden_size: 384, vocab_size: [50265, 250002]}
  setups: &embedder [{cards: 1, context: 512, seats: 64}]

- name: Granite Embedding 125M and 278M
  match: {model_type: [roberta, xlm-roberta], num_hidden_layers: 12, hidden_size: 768, vocab_size: [50265, 250002]}
  setups: *embedder

- name: bge-reranker-v2-m3
  not_on: [s390x]
  match: {model_type: xlm-roberta, num_hidden_layers: 24, hidden_size: 1024, max_position_embeddings: 8194}
  setups: [{cards: 1, context: 8192, seats: 1}]

# The instruct model has the same config and is known at 4 seats only, so that comes first.
- name: multilingual-e5-large, its instruct model, and bge-reranker-large
  not_on: [s390x]
  match: {model_type: xlm-roberta, num_hidden_layers: 24, hidden_size: 1024, max_position_embeddings: 514}
  setups: [{cards: 1, context: 512, seats: 4}, {cards: 1, context: 512, seats: 64}]

- name: all-roberta-large-v1
  not_on: [s390x]
  match: {model_type: roberta, num_hidden_layers: 24, hidden_size: 1024, vocab_size: 50265}
  setups: [{cards: 1, context: 128, seats: 8}]
