"""Every option of `vllm serve`, by what it does here. A test fails on one that is missing, or that vLLM has dropped.

A name is the attribute in vLLM's parsed arguments. Where a config is sorted field by field, it is `config.field`.
"""

from typing import Any

from vllm.config import AuxOutputConfig, EncoderCacheManagerConfig, ProfilerConfig

from vllm_spyre.core.scheduling.limits import BLOCK

OFF: tuple[Any, ...] = (None, False, 0, "", [], {}, set())


def _names(text: str, inside: str = "") -> set[str]:
    return {f"{inside}.{name}" if inside else name for name in text.split()}


def _unless(allowed: tuple[Any, ...], text: str, inside: str = "") -> dict[str, tuple[Any, ...]]:
    return dict.fromkeys(sorted(_names(text, inside)), allowed)


# For each feature that we lack, the options that turn it on, and the values that do not.
REFUSED: dict[str, dict[str, tuple[Any, ...]]] = {
    "a front end other than one Python HTTP server": {
        **_unless(OFF, "grpc headless headless_client_handshake_address"),
        "grpc_port": (None,),
        **_unless((None, 1), "api_server_count _api_process_count"),
    },
    "LoRA": _unless(OFF, "enable_lora enable_tower_connector_lora lora_modules default_mm_loras"),
    "parallelism other than tensor parallel on one host": {
        **_unless((1,), "pipeline_parallel_size data_parallel_size nnodes"),
        **_unless((1,), "prefill_context_parallel_size decode_context_parallel_size"),
        **_unless((None,), "data_parallel_rank data_parallel_start_rank"),
        **_unless(OFF, "data_parallel_hybrid_lb data_parallel_external_lb data_parallel_multi_port_external_lb"),
        **_unless(OFF, "enable_expert_parallel enable_elastic_ep enable_eplb enable_dbo ubatch_size enable_hc_sp"),
        **_unless(OFF, "node_rank enable_fault_tolerance enable_batch_sharded_sampling"),
        "data_parallel_size_local": (None, 1),
        "data_parallel_backend": ("mp",),
        "distributed_executor_backend": (None, "uni", "mp"),
    },
    "choosing devices or NUMA nodes": _unless(OFF, "device_ids numa_bind numa_bind_nodes numa_bind_cpus"),
    "speculation other than plain n-grams": {
        **_unless((None, "ngram"), "spec_method spec_model"),
        **_unless((None, "ngram"), "method model", "speculative_config"),
        **_unless(
            OFF,
            """subfolder num_speculative_tokens_per_batch_size synthetic_acceptance_rates synthetic_acceptance_length
            enable_adaptive_verification prefill_skip_draft_verification prefill_context_kv_only speculator_options""",
            "speculative_config",
        ),
        "speculative_config.rejection_sample_method": ("standard",),
    },
    "moving or offloading the cache or the weights": _unless(
        OFF,
        """kv_transfer_config ec_transfer_config weight_transfer_config model_share_config kv_offloading_size
        cpu_offload_gb offload_group_size""",
    ),
    "sleep mode and process checkpoints": _unless(
        OFF, "enable_sleep_mode enable_cumem_allocator checkpoint_prepare_on_startup"
    ),
    "another layout of the cache": {
        "block_size": (None, BLOCK),
        "kv_cache_dtype": ("auto",),
        **_unless(OFF, "prefix_match_unit kv_sharing_fast_prefill enable_extensible_kv_cache"),
        "attention_config.hisparse_config": OFF,
    },
    "another scheduler": {
        **_unless(
            OFF,
            """scheduler_cls async_scheduling max_num_scheduled_tokens max_num_active_seqs long_prefill_token_threshold
            disable_chunked_mm_input enable_prefill_hold cache_aware_admission_window watermark""",
        ),
        "prefill_schedule_interval": (1,),
    },
    "another way to load or compute the model": {
        "load_format": ("auto", "safetensors", "hf", "dummy"),
        "config_format": ("auto", "hf"),
        "model_impl": ("auto", "vllm"),
        "worker_cls": ("auto",),
        **_unless(OFF, "quantization_config hf_config_path model_weights model_class_overrides disable_sliding_window"),
        **_unless(OFF, "diffusion_config engram_config attention_config.use_non_causal"),
    },
    "a quantization other than int8 or compressed-tensors": {"quantization": (None, "compressed-tensors", "int8")},
    "embeddings as input": _unless(OFF, "enable_prompt_embeds enable_mm_embeds mm_tensor_refs_config"),
    "changes to sampling, and extra outputs": {
        **_unless(OFF, "watermark_config masked_token_ids enable_trace_replay"),
        **_unless(OFF, "return_sampling_mask enable_return_routed_experts"),
        "aux_output_config": (AuxOutputConfig(),),
    },
    "pooling other than embeddings or classes, of a text or of each token": {
        "convert": ("auto", "none", "embed"),
        "io_processor_plugin": OFF,
        "pooler_config.task": (None, "embed", "classify", "token_embed", "token_classify"),
        "pooler_config.tok_pooling_type": (None, "ALL"),
        "pooler_config.pooling_type": (None, "CLS", "LAST", "MEAN", "ALL"),
        **_unless((None,), "step_tag_id returned_token_ids", "pooler_config"),
    },
    "another way to encode images": {
        **_unless(OFF, "mm_encoder_only mm_encoder_attn_dtype mm_ipc_gpu_memory_gb video_pruning_rate"),
        "mm_processor_cache_type": (None, "lru"),
        "mm_processor_device": ("auto", "cpu"),
        "mm_tensor_ipc": ("direct_rpc",),
        "ec_manager_config": (EncoderCacheManagerConfig(),),
        "ec_events_config": OFF,
    },
    "vLLM's profilers": {"profiler_config": (ProfilerConfig(),), "enable_mfu_metrics": OFF},
}
INSTEAD = {"LoRA": "Merge the adapter with `make merge ADAPTER=... OUT=...`, in a checkout of vllm-spyre-distro."}

# They work as vLLM documents them, or as docs/configuration.md says.
HONOURED = {
    # The server.
    *_names(
        """config host port uds root_path api_key middleware shutdown_timeout endpoint_plugin_stop_timeout
        ssl_keyfile ssl_certfile ssl_ca_certs ssl_cert_reqs ssl_ciphers enable_ssl_refresh
        allow_credentials allowed_origins allowed_methods allowed_headers h11_max_incomplete_event_size
        h11_max_header_count disable_fastapi_docs enable_offline_docs enable_request_id_headers sse_keep_alive_interval
        max_num_queued_reqs max_num_queued_tokens max_tokenize_tokens enable_tokenizer_info_endpoint
        enable_scale_out tokens_only enable_prompt_token_ids fail_on_environ_validation _api_process_rank"""
    ),
    # Prompts and replies.
    *_names(
        """chat_template chat_template_content_format trust_request_chat_template default_chat_template_kwargs
        response_role return_tokens_as_token_ids enable_prompt_tokens_details enable_force_include_usage
        fingerprint_mode fingerprint_value stream_interval renderer_num_workers cohere_is_reasoning_model cohere_format
        enable_auto_tool_choice exclude_tools_when_tool_choice_none tool_call_parser tool_parser_plugin tool_server
        tool_strict_level reasoning_parser reasoning_parser_plugin reasoning_effort_map reasoning_config
        anthropic_disabled_thinking_effort structured_outputs_config"""
    ),
    # The model's files.
    *_names(
        """model model_tag served_model_name runner revision code_revision download_dir hf_token hf_overrides
        trust_remote_code tokenizer tokenizer_mode tokenizer_revision skip_tokenizer_init"""
    ),
    # The engine.
    *_names(
        """dtype tensor_parallel_size max_model_len max_num_seqs max_num_batched_tokens num_gpu_blocks_override
        kv_cache_memory_bytes enable_chunked_prefill enable_prefix_caching prefix_caching_hash_algo scheduling_policy
        kv_events_config worker_extension_cls additional_config watchdog_config
        seed generation_config override_generation_config max_logprobs logprobs_mode logits_processors spec_tokens"""
    ),
    *_names("num_speculative_tokens prompt_lookup_min prompt_lookup_max", "speculative_config"),
    *_names(
        "seq_pooling_type use_activation dimensions enable_chunked_processing max_embed_len logit_mean logit_sigma",
        "pooler_config",
    ),
    # Images.
    *_names(
        """allowed_media_domains allowed_local_media_path language_model_only limit_mm_per_prompt media_io_kwargs
        mm_processor_kwargs trust_request_mm_kwargs mm_processor_cache_gb mm_hasher_algorithm interleave_mm_strings
        enable_mm_processor_stats"""
    ),
    # Logs and metrics.
    *_names(
        """logging_config log_level uvicorn_log_level disable_uvicorn_access_log disable_access_log_for_endpoints
        enable_log_requests enable_log_outputs enable_log_deltas max_log_len log_error_stack disable_log_stats
        enable_logging_iteration_details enable_per_request_metrics per_request_spec_decode_metrics
        enable_server_load_tracking kv_cache_metrics kv_cache_metrics_sample custom_histogram_buckets
        show_hidden_metrics_for_version otlp_traces_endpoint aggregate_engine_logging"""
    ),
}

# They change no reply here. Those of the engine go back to their defaults, so that vLLM does not act on them either.
HARMLESS = {
    # vLLM's own compiler, kernels and layers, which never run.
    *_names(
        """enforce_eager optimization_level performance_mode compilation_config cudagraph_capture_sizes
        max_cudagraph_capture_size cudagraph_metrics jit_monitor_mode jit_monitor_verbose enable_layerwise_nvtx_tracing
        kernel_config ir_op_priority enable_flashinfer_autotune monokernel moe_backend linear_backend attention_backend
        sparse_indexer_topk_backend gdn_prefill_backend kda_prefill_backend kda_decode_backend use_fp64_gumbel
        enable_flash_late_interaction collect_detailed_traces allow_deprecated_quantization
        mamba_config mamba_backend mamba_ssu_algorithm mamba_prefill_backend mamba_cache_dtype mamba_ssm_cache_dtype
        mamba_block_size mamba_cache_philox_rounds enable_mamba_cache_stochastic_rounding
        enable_mamba_shared_prefix_checkpoint use_replayssm replayssm_buffer_len"""
    ),
    *_names(
        """backend backend_per_kind flash_attn_version flash_attn_max_num_splits_for_cuda_graph use_trtllm_attention
        minimax_m3_msa_decode_backend minimax_m3_indexer_cp tokenspeed_mla_min_split_kv tq_max_kv_splits_for_cuda_graph
        disable_flashinfer_q_quantization mla_prefill_backend use_prefill_query_quantization flashinfer_paged_backend
        trtllm_ragged_backend indexer_kv_dtype indexer_decode_cp indexer_sparse_logits indexer_logits_dtype
        sparse_mla_shard_q sparse_mla_shard_q_mode sparse_mla_shard_q_min_tokens sparse_mla_force_mqa
        sparse_mla_prefill_workspace_factor flex_attn_block_m flex_attn_block_n flex_attn_q_block_size
        flex_attn_kv_block_size""",
        "attention_config",
    ),
    *_names("enable_flash_late_interaction", "pooler_config"),
    # vLLM's own loader, memory sizing, admission and process groups, in whose place we have ours.
    *_names(
        """safetensors_load_strategy safetensors_prefetch_num_threads safetensors_prefetch_block_size ignore_patterns
        shuffle_safetensors_files model_loader_extra_config use_tqdm_on_load release_weight_page_cache
        pt_load_map_location max_parallel_loading_workers gpu_memory_utilization disable_hybrid_kv_cache_manager
        prefix_cache_retention_interval swa_bounded_replay scheduler_reserve_full_isl encoder_cache_size
        skip_mm_profiling mm_device_do_normalize mm_encoder_tp_mode mm_encoder_attn_backend enable_shm_tensor_arena
        disable_custom_all_reduce distributed_timeout_seconds cpu_distributed_timeout_seconds"""
    ),
    # They tune a feature whose switch is refused.
    *_names(
        """max_loras max_lora_rank max_expert_lora_rank max_cpu_loras max_lora_cls_labels lora_dtype lora_target_modules
        lora_split_k_reduction fully_sharded_loras enable_lora_embedding_modules specialize_active_lora
        enable_mixed_moe_lora_format enable_moe_shared_loras
        master_addr master_port data_parallel_address data_parallel_rpc_port data_parallel_supervisor_port
        data_parallel_coordinator_startup_timeout_seconds dp_supervisor_probe_interval_s dp_supervisor_probe_timeout_s
        dp_supervisor_probe_failure_threshold dp_sync_interval disable_nccl_for_dp_synchronization
        dcp_comm_backend dcp_q_replicate dcp_kv_cache_interleave_size cp_kv_cache_interleave_size
        pp_microbatch_min_tokens all2all_backend all2all_timeout_seconds enable_ep_weight_filter eplb_config
        elastic_ep_max_dp_size expert_placement_strategy dbo_decode_token_threshold dbo_prefill_token_threshold
        dbo_schedule fault_tolerance_config ray_workers_use_nsight
        offload_backend cpu_offload_params offload_num_in_group offload_prefetch_step offload_params
        kv_offloading_backend kv_cache_dtype_skip_layers max_num_inflight_kv_loads max_async_kv_loads_per_step
        sleep_mode_backend sleep_mode_offload_cudagraph sleep_preserve_parameter_names enable_nccl_comm_suspend
        async_scheduling_depth long_prefill_token_threshold_adaptive prefill_hold_ttft_weight prefill_hold_max_wait
        cache_aware_admission_threshold mm_shm_cache_max_object_size_mb mm_shm_cache_buffer_name video_pruning_method
        mm_encoder_fp8_scale_path mm_encoder_fp8_scale_save_path mm_encoder_fp8_scale_save_margin
        mm_encoder_fp8_scale_save_every_wrap"""
    ),
    *_names(
        """enforce_eager custom_method tensor_parallel_size quantization moe_backend attention_backend kv_cache_dtype
        max_model_len revision code_revision index_share_for_mtp_iteration use_local_argmax_reduction parallel_drafting
        target_model_config target_parallel_config draft_model_config draft_parallel_config draft_load_config
        draft_tensor_parallel_size draft_decode_context_parallel_size draft_enable_eplb draft_lm_head_quantization
        draft_sample_method draft_temperature_scale resolved_draft_num_redundant_experts dspark_draft_topk xpress_topc
        suffix_decoding_max_tree_depth suffix_decoding_max_cached_requests suffix_decoding_corpus_tokens
        suffix_decoding_max_spec_factor suffix_decoding_min_token_prob fly_window_size fly_entropy_threshold
        fly_entropy_top_k""",
        "speculative_config",
    ),
}
