# The benchmark suite, and what it must reach on an H100.
#
# A size is [M, N, K] or [M, N, K, E], where N may list the widths of parts, and K the lengths of terms.
# A limit bounds one contender's time over another's, at `each` size or as a `geomean`.
# `at_most` is one workload's own bound for `ours` over `bare`. `quack` names QuACK's equivalent op.
# `beside` names another recipe, or a peer of rivals.py, which is timed in the same turns.
# `draw` takes sizes from models.yaml by a seed, which the cost model and the tuning table must never be fitted to.
# Recipes come from the catalogue and from benchmarks/recipes. Sets marked `on_request` run with --set or --all.

Model sizes:
  limits:
    - {of: ours, over: bare, each: 1.10, geomean: 0.96}
  workloads:
    - {recipe: linear, draw: {seed: 1000, count: 120}}

Gradients:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 1.10, geomean: 0.97}
  workloads:
    - {recipe: matmul_nn_bf16, draw: {seed: 1001, count: 30, product: input}}
    - {recipe: matmul_tn_bf16, draw: {seed: 1002, count: 30, product: weight}}

Batch-invariant:
  on_request: true
  limits:
    - {of: ours, over: bare, geomean: 1.03}
  workloads:
    - {recipe: invariant, draw: {seed: 1003, count: 40}}

# A Llama layer without attention; see layer.py. Its size is tokens x hidden x MLP.
Layer:
  layers: true
  limits:
    - {of: ours, over: compile, each: 0.95}
    - {of: "ours, checkpoint", over: ours, most_m: 16, each: 1.00}
  workloads:
    - {recipe: Llama-3.1-8B, m: [1, 16, 128, 512, 4096]}
    - {recipe: Llama-3.2-1B, m: [1, 16, 128, 512, 4096]}

Large:
  each_backend: true
  limits:
    - {of: cutedsl, over: bare, each: 1.03}
    - {of: gluon, over: bare, each: 1.03}
    - {of: best backend, over: bare, geomean: 0.99}
  workloads:
    - recipe: matmul_nt_bf16
      quack: matmul
      sizes: [[4096, 4096, 4096], [8192, 8192, 8192], [8192, 6144, 4096], [8192, 4096, 14336], [16384, 4096, 1024]]

Small M:
  limits:
    - {of: ours, over: bare, each: 1.05, geomean: 0.97}
  workloads:
    - recipe: matmul_nt_bf16
      m: [1, 16, 64, 128, 256, 512]
      nk: [[28672, 4096], [6144, 4096], [4096, 4096], [4096, 14336]]

Fused:
  pytorch: true
  limits:
    - {of: ours, over: bare, each: 1.03}
    - {of: ours, over: compile, geomean: 0.8695} # 1.15 times as fast
    - {of: ours, over: quack, geomean: 1.00}
    - {of: ours, over: quack, least_m: 4096, each: 1.02, geomean: 0.99}
  workloads:
    - {recipe: linear_gelu, quack: linear_gelu, at_most: 1.10, sizes: [[8192, 16384, 4096], [16384, 4096, 1024]]}
    - {recipe: swiglu, quack: swiglu, sizes: [[4096, 28672, 4096], [16384, 1536, 2048], [16, 28672, 4096]]}
    - {recipe: swiglu_fp8, sizes: [[8192, 4096, 7168]]}
    - {recipe: quant_fp8, sizes: [[8192, 7168, 2048]]}
    - {recipe: residual_sumsq, quack: residual_sumsq, at_most: 1.10, sizes: [[8192, 4096, 4096]]}
    - {recipe: qk_norm, quack: qk_norm, sizes: [[8192, 4096, 2048]]}
    - {recipe: column_sums, at_most: 1.10, sizes: [[16384, 4096, 1024]]}
    - {recipe: lm_head, quack: lm_head, sizes: [[4096, 128256, 4096]]}

QKV:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 1.05}
  workloads:
    - {recipe: qkv_128, m: [4096, 16384], nk: [[[4096, 1024, 1024], 4096], [[8192, 1024, 1024], 8192]]}
    - {recipe: qkv_64, m: [4096, 16384], nk: [[[2048, 512, 512], 2048]]}
    - {recipe: qkv_norm_128, m: [4096, 16384], nk: [[[4096, 1024, 1024], 4096], [[2048, 1024, 1024], 2048]]}

Two weights:
  on_request: true
  beside: swiglu
  limits:
    - {of: ours, over: swiglu, each: 1.02}
  workloads:
    - {recipe: swiglu_parts, m: [4096, 16384], nk: [[[14336, 14336], 4096], [[8192, 8192], 2048]]}

LoRA:
  on_request: true
  beside: linear
  limits:
    - {of: ours, over: bare, each: 1.04}
    - {of: ours, over: linear, each: 1.04}
  workloads:
    - {recipe: lora, m: [4096, 16384], nk: [[4096, [4096, 16]], [14336, [4096, 16]], [2048, [8192, 16]]]}

Dropout:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 1.10}
  workloads:
    - {recipe: dropout_residual, m: [4096, 16384], nk: [[4096, 4096], [2560, 4096]]}

# Forward and backward passes together; see training.py.
Derived MLP:
  on_request: true
  training: true
  limits:
    - {of: ours, over: by hand, each: 1.02}
  workloads:
    - {recipe: swiglu_mlp, sizes: [[8192, 28672, 4096], [8192, 16384, 2048]]}

Pre-norm MLP:
  on_request: true
  training: true
  limits:
    - {of: ours, over: compile, k: 4096, each: 0.90}
    - {of: ours, over: compile, k: 2048, each: 0.85}
    - {of: ours, over: compile, memory: true, each: 1.00}
  workloads:
    - {recipe: prenorm_mlp, sizes: [[8192, 28672, 4096], [8192, 16384, 2048]]}

Cross-entropy:
  on_request: true
  training: true
  limits:
    - {of: ours, over: compile, each: 1.00}
    - {of: ours, over: Liger, each: 1.00}
    - {of: ours, over: compile, memory: true, each: 0.50}
  workloads:
    - {recipe: linear_cross_entropy, sizes: [[16384, 128256, 4096]]}

Host cost:
  host: true
  limits:
    - {of: ours, over: torch.mm, each: 1.00}
    - {of: "ours, new addresses", over: torch.mm, each: 1.6}
    - {of: "ours, torch.ops", over: torch.mm, each: 1.6}
  workloads:
    - {recipe: matmul_nt_bf16, sizes: [[1, 256, 256]]}

# A recipe that is in no tuning table, so the cost model alone picks its plans, on other models' sizes.
Untuned:
  limits:
    - {of: ours, over: bare, geomean: 1.05}
  workloads:
    - recipe: untuned
      sizes:
        - [4, 37888, 3584]
        - [8, 10240, 8192]
        - [32, 5120, 13824]
        - [96, 7168, 18432]
        - [384, 2560, 9728]
        - [768, 5120, 2880]
        - [1500, 11008, 4096]
        - [2048, 3584, 18944]
        - [6144, 9216, 3072]
        - [12288, 2304, 768]

fp8:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 1.00}
  workloads:
    - {recipe: w8a8_fp8, sizes: [[8192, 8192, 8192]]}
    - {recipe: w8a8_fp8_fast, sizes: [[8192, 8192, 8192]]}
    - {recipe: fp8_blockwise, sizes: [[4096, 7168, 16384]]}

int8:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 0.60}
  workloads:
    - {recipe: w8a8_int8, sizes: [[8192, 8192, 8192]]}

W4A16:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 0.40}
  workloads:
    - {recipe: w4a16, m: [1, 16], nk: [[28672, 4096]]}
    - {recipe: w4a16, at_most: 0.60, sizes: [[64, 28672, 4096]]}
    - {recipe: mxfp4, m: [1, 16], nk: [[28672, 4096]]}
    - {recipe: mxfp4, at_most: 0.60, sizes: [[64, 28672, 4096]]}

Blockwise fp8 at model sizes:
  on_request: true
  beside: DeepGEMM
  limits:
    - {of: ours, over: DeepGEMM, each: 1.10, geomean: 0.99}
  workloads:
    - {recipe: fp8_blockwise, draw: {seed: 1004, count: 24, m: [16, 4096], block: 128}}

Rowwise fp8 at model sizes:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 1.10, geomean: 0.78}
  workloads:
    - {recipe: w8a8_fp8, draw: {seed: 1005, count: 30, m: [2, 5000], block: 16}}

W4A16 at model sizes:
  on_request: true
  beside: Humming
  limits:
    - {of: ours, over: Humming, each: 1.10, geomean: 0.95}
  workloads:
    - {recipe: w4a16, draw: {seed: 1006, count: 16, m: [1, 4096], block: 128}}

W4A16 with many rows:
  on_request: true
  limits:
    - {of: ours, over: bare, geomean: 1.10}
  workloads:
    - {recipe: w4a16, m: [256, 1024], nk: [[6144, 4096], [4096, 14336], [10240, 8192], [5120, 25600]]}

fp8 experts:
  on_request: true
  beside: DeepGEMM
  limits:
    - {of: ours, over: DeepGEMM, each: 1.10, geomean: 1.00}
  workloads:
    - recipe: grouped_fp8
      sizes: [[16, 4096, 7168, 16], [640, 4096, 7168, 16], [3200, 4096, 7168, 16], [160, 7168, 2048, 16], [1600, 7168, 2048, 16], [8192, 7168, 2048, 16]]
    - {recipe: grouped_fp8, uneven: true, sizes: [[384, 7168, 2048, 16], [4800, 7168, 2048, 16]]}

mxfp4 experts:
  on_request: true
  beside: Humming
  limits:
    - {of: ours, over: Humming, each: 1.10, geomean: 1.00}
  workloads:
    - recipe: grouped_mxfp4
      sizes: &even [[16, 5760, 2880, 16], [640, 5760, 2880, 16], [3200, 5760, 2880, 16], [160, 2880, 2880, 16], [1600, 2880, 2880, 16], [8192, 2880, 2880, 16]]
    - {recipe: grouped_mxfp4, uneven: true, sizes: &uneven [[384, 5760, 2880, 16], [4800, 2880, 2880, 16]]}

mxfp4 experts, packed:
  on_request: true
  beside: Humming
  limits:
    - {of: ours, over: Humming, each: 1.10, geomean: 1.00}
  workloads:
    - {recipe: grouped_mxfp4_packed, sizes: *even}
    - {recipe: grouped_mxfp4_packed, uneven: true, sizes: *uneven}

Packed W4A16:
  on_request: true
  beside: w4a16
  limits:
    - {of: ours, over: w4a16, geomean: 0.97}
  workloads:
    - {recipe: w4a16_packed, m: [1, 64, 512], nk: [[6144, 4096], [5120, 25600]]}

Packed mxfp4:
  on_request: true
  beside: mxfp4
  limits:
    - {of: ours, over: mxfp4, geomean: 0.97}
  workloads:
    - {recipe: mxfp4_packed, m: [1, 64, 512], nk: [[6144, 4096], [5120, 25600]]}

W4A8:
  on_request: true
  limits:
    - {of: ours, over: bare, each: 0.75}
  workloads:
    - {recipe: w4a8, m: [4096], nk: [[6144, 4096], [4096, 14336], [10240, 8192]]}

tf32:
  on_request: true
  limits:
    - {of: ours, over: bare, geomean: 1.03}
  workloads:
    - recipe: tf32
      sizes: [[4096, 4096, 4096], [8192, 8192, 8192], [8192, 6144, 4096], [8192, 4096, 14336], [16384, 4096, 1024]]

MoE:
  limits:
    - {of: ours, over: bare, geomean: 0.95}
  workloads:
    - {recipe: grouped, sizes: [[65536, 1536, 2048, 128], [16384, 28672, 4096, 8], [1024, 1536, 2048, 128]]}
    - {recipe: grouped, uneven: true, sizes: [[65536, 1536, 2048, 128]]}

MoE fused:
  pytorch: true
  limits:
    - {of: ours, over: compile, each: 0.80} # 1.25 times as fast
  workloads:
    - {recipe: moe_up, sizes: [[65536, 1536, 2048, 128]]}

bmm:
  limits:
    - {of: ours, over: bare, each: 1.03}
  workloads:
    - {recipe: bmm, sizes: [[2048, 2048, 2048, 16]]}
