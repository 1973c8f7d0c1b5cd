#!/usr/bin/env bash
# Fill demo/ with what the guides use: three signs, and two models for transformers and for llama.cpp.
# Run it from the repository's root, with vlmdiff's environment active.
set -euo pipefail
export UV_SYSTEM_CERTS=1

with_gguf() { uv run --quiet --no-project --with gguf==0.19.0 --with safetensors==0.8.0 python "$@"; }

python examples/draw_cases.py demo
python examples/small_smolvlm.py demo/smolvlm
for part in model mmproj; do
  with_gguf examples/smolvlm_to_gguf.py demo/smolvlm $part F32 demo/smolvlm/$part.gguf
done
mkdir -p demo/toy
with_gguf tests/engines/support/toy_as_gguf.py tests/support/toy_model demo/toy
echo "demo/ is ready."
