# Set-ups that are known to compile and fit on Spyre cards. docs/configuration.md gives the format.
# The figures are those that IBM publishes for its own plugin. None has been run with this one.
- name: Granite 8B
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 40, hidden_size: 4096, vocab_size: [49159, 100352]}
  setups:
    - {tensor_parallel_size: 1, max_model_len: 8192, max_num_seqs: 4, num_gpu_blocks_override: 516}
    - &one_card {tensor_parallel_size: 1, max_model_len: 3072, max_num_seqs: 16, num_gpu_blocks_override: 784}
    - {tensor_parallel_size: 2, max_model_len: 8192, max_num_seqs: 4, num_gpu_blocks_override: 516}
    - &four_cards
      tensor_parallel_size: 4
      max_model_len: 32768
      max_num_seqs: 32
      num_gpu_blocks_override: 8192
      max_batch_tkv_limit: 131072
      env: {FLEX_HDMA_P2PSIZE: "268435456", FLEX_HDMA_COLLSIZE: "33554432"}

- name: Granite 8B, FP8
  fp8: true
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 40, hidden_size: 4096, vocab_size: [49159, 100352]}
  setups: &eight_billion [*one_card, *four_cards, {<<: *four_cards, max_model_len: 16384, max_num_seqs: 4}]

- name: Llama 3.1 8B
  match: {model_type: llama, num_hidden_layers: 32, hidden_size: 4096, vocab_size: 128256}
  setups: *eight_billion

- name: Granite 4.1 30B
  match: {model_type: [granite, granitemoehybrid], num_hidden_layers: 64, hidden_size: 4096, vocab_size: 100352}
  setups: [{<<: *four_cards, num_gpu_blocks_override: 2080}]

- name: Granite SWA 20B
  match: {model_type: granite_swa, num_hidden_layers: 44, hidden_size: 4096, vocab_size: 100352}
  setups: [*four_cards]

- name: Granite Vision 3.3 2B
  match: {model_type: granite, num_hidden_layers: 40, hidden_size: 2048, vocab_size: 49156}
  setups:
    - {tensor_parallel_size: 1, max_model_len: 8192, max_num_seqs: 16, num_gpu_blocks_override: 2064}
    - tensor_parallel_size: 2
      max_model_len: 16384
      max_num_seqs: 16
      num_gpu_blocks_override: 4112
      max_batch_tkv_limit: 131072
    - *four_cards

- name: Mistral Small 3.2 24B
  not_on: [s390x]
  match: {model_type: mistral, num_hidden_layers: 40, hidden_size: 5120, vocab_size: 131072}
  setups:
    - tensor_parallel_size: 2
      max_model_len: 8192
      max_num_seqs: 32
      num_gpu_blocks_override: 4128
      max_batch_tkv_limit: 262144
    - *four_cards

- name: Ministral 3 14B
  match: {model_type: ministral3, num_hidden_layers: 40, hidden_size: 5120, vocab_size: 131072}
  setups: &ministral
    - {tensor_parallel_size: 1, max_model_len: 4096, max_num_seqs: 32, num_gpu_blocks_override: 2080}
    - *four_cards

- name: Ministral 3 8B
  match: {model_type: ministral3, num_hidden_layers: 34, hidden_size: 4096, vocab_size: 131072}
  setups: *ministral

- name: Granite Embedding 30M and 107M
  match: {model_type: [roberta, xlm-roberta], num_hidden_layers: 6, hidden_size: 384, vocab_size: [50265, 250002]}
  setups: &embedder [{tensor_parallel_size: 1, max_model_len: 512, max_num_seqs: 64}]

- name: Granite Embedding 125M and 278M
  match: {model_type: [roberta, xlm-roberta], num_hidden_layers: 12, hidden_size: 768, vocab_size: [50265, 250002]}
  setups: *embedder

- name: bge-reranker-v2-m3
  not_on: [s390x]
  match: {model_type: xlm-roberta, num_hidden_layers: 24, hidden_size: 1024, max_position_embeddings: 8194}
  setups: [{tensor_parallel_size: 1, max_model_len: 8192, max_num_seqs: 1}]

# The instruct model has the same config and is known only with a batch of 4, so that comes first.
- name: multilingual-e5-large, its instruct model, and bge-reranker-large
  not_on: [s390x]
  match: {model_type: xlm-roberta, num_hidden_layers: 24, hidden_size: 1024, max_position_embeddings: 514}
  setups:
    - {tensor_parallel_size: 1, max_model_len: 512, max_num_seqs: 4}
    - {tensor_parallel_size: 1, max_model_len: 512, max_num_seqs: 64}

- name: all-roberta-large-v1
  not_on: [s390x]
  match: {model_type: roberta, num_hidden_layers: 24, hidden_size: 1024, vocab_size: 50265}
  setups: [{tensor_parallel_size: 1, max_model_len: 128, max_num_seqs: 8}]
