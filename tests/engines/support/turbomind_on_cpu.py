"""Stands between the interpreter and the worker, and puts TurboMind's Python in the pipeline's path.

TurboMind itself needs a GPU. Here its real TurboMindInstance drives a stand-in for its C++ request, which
fills the output buffers as src/turbomind/engine/model_request.cc lays them out. The answer is scripted: its
n-th token has the logit n + 3, and every other token has 0.
"""

import importlib
import json
import os
import runpy
import sys
import threading
from types import SimpleNamespace
from unittest import mock

import lmdeploy
import torch

ANSWER = json.loads(os.environ["TURBOMIND_ANSWER"])
VOCABULARY_SIZE = 3000
RUNNING, FINISHED = 0, 7


class Request:
    def forward(self, inputs, images, session, config, stream, metrics, signal):
        start, answer = len(inputs["input_ids"]), ANSWER[: config.max_new_tokens]
        outputs = {"output_ids": torch.zeros(start + len(answer) + 1, dtype=torch.int32)}
        if config.output_logits == 2:
            outputs["logits"] = torch.zeros(config.max_new_tokens + 1, VOCABULARY_SIZE, dtype=torch.bfloat16)
        ends = iter([*range(1, len(answer), 2), len(answer)])  # the engine runs ahead of its reader

        def consume():
            end = next(ends)
            for position in range(self.done, end):
                outputs["output_ids"][start + position] = answer[position]
                if "logits" in outputs:
                    outputs["logits"][position, answer[position]] = position + 3
            self.done = end
            threading.Timer(0.01, signal).start()
            return SimpleNamespace(status=FINISHED if end == len(answer) else RUNNING, seq_len=start + end)

        self.done = 0
        signal()
        return outputs, SimpleNamespace(consume=consume), None

    def cancel(self):
        pass


def pipeline(*args, build=lmdeploy.pipeline, **kwargs):
    pipe = build(*args, **kwargs)
    importlib.import_module("lmdeploy.turbomind")._tm = mock.MagicMock()  # None without a GPU
    turbomind = importlib.import_module("lmdeploy.turbomind.turbomind")

    turbomind._tm = mock.MagicMock()
    turbomind._np_dict_to_tm_dict = turbomind._tm_dict_to_torch_dict = dict
    pipe.backend_config = config = lmdeploy.TurbomindEngineConfig(
        session_len=512, max_batch_size=1, enable_metrics=False
    )
    model = mock.Mock(engine_config=config, **{"model_comm.create_request": Request})
    pipe.async_engine.engine.create_instance = lambda *_: turbomind.TurboMindInstance(model)
    pipe.async_engine.session_mgr.build_request_handle_pool(pipe.async_engine.engine, 1)
    return pipe


lmdeploy.pipeline = pipeline
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
