# yaml-language-server: $schema=recipe.schema.json
name: matmul_${layout}_$t
doc: The plain product.
# One recipe for each combination: matmul_nt_bf16, matmul_nt_f16, and so on.
matrix:
  layout: [nt, nn, tn, tt]
  t: [bf16, f16]
layout: $layout
a: $t
b: $t
outputs: {out: $t}
shapes:
  - {m: 4096, n: 4096, k: 4096}
  - {m: 8192, n: 8192, k: 8192}
  - {m: 8192, n: 6144, k: 4096}
  - {m: 8192, n: 4096, k: 14336}
  - {m: 16384, n: 4096, k: 1024}
  - {m: 1, n: 28672, k: 4096}
  - {m: 16, n: 28672, k: 4096}
  - {m: 64, n: 28672, k: 4096}
  - {m: 128, n: 28672, k: 4096}
  - {m: 256, n: 28672, k: 4096}
  - {m: 512, n: 28672, k: 4096}
  - {m: 1, n: 6144, k: 4096}
  - {m: 16, n: 6144, k: 4096}
  - {m: 64, n: 6144, k: 4096}
  - {m: 128, n: 6144, k: 4096}
  - {m: 256, n: 6144, k: 4096}
  - {m: 512, n: 6144, k: 4096}
  - {m: 1, n: 4096, k: 4096}
  - {m: 16, n: 4096, k: 4096}
  - {m: 64, n: 4096, k: 4096}
  - {m: 128, n: 4096, k: 4096}
  - {m: 256, n: 4096, k: 4096}
  - {m: 512, n: 4096, k: 4096}
  - {m: 1, n: 4096, k: 14336}
  - {m: 16, n: 4096, k: 14336}
  - {m: 64, n: 4096, k: 14336}
  - {m: 128, n: 4096, k: 14336}
  - {m: 256, n: 4096, k: 14336}
  - {m: 512, n: 4096, k: 14336}
