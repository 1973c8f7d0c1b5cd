"""SGLang's own launcher, without its compiled kernels, which PyPI has only for CUDA.

SGLang then takes its plain PyTorch paths. A kernel that is called all the same raises.
"""

import os
import runpy
import sys
import tempfile
from importlib.machinery import ModuleSpec
from types import ModuleType

import torch

_NAMED_ON_IMPORT = (
    "fused_qk_gemma_rmsnorm_cpu",
    "fused_qk_gemma_rmsnorm_with_gate_cpu",
    "fused_qkvzba_split_reshape_cat_contiguous_cpu",
    "fused_sigmoid_mul_cpu",
)


class _Kernels(ModuleType):
    def __getattr__(self, name):
        if name.startswith("__") or name in ("scalar_types", "ScalarType"):  # it has its own copy of these
            raise AttributeError(name)
        return _absent(f"{self.__name__}.{name}")


def _absent(name):
    def kernel(*_, **__):
        raise NotImplementedError(f"{name} is a compiled kernel")

    return kernel


class _KernelImporter:
    def find_spec(self, name, *_):
        stands_in = name.partition(".")[0] == "sgl_kernel" and "scalar_type" not in name
        return ModuleSpec(name, self, is_package=True) if stands_in else None

    def create_module(self, spec):
        return _Kernels(spec.name)

    def exec_module(self, module):
        """It has no code."""


# At the top level, because the processes that SGLang spawns import this file too.
sys.meta_path.append(_KernelImporter())
vars(torch.ops.sgl_kernel).update({name: _absent(name) for name in _NAMED_ON_IMPORT})

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Its usual TCP store listens on every interface.
        os.environ["SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"] = f"file://{folder}/store"
        runpy.run_module("sglang.launch_server", run_name="__main__")
