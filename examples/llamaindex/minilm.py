"""all-MiniLM-L6-v2 on ONNX Runtime: 90 MB, downloaded once, and no PyTorch."""

import os
from functools import cache

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
MODEL = "Xenova/all-MiniLM-L6-v2"


@cache
def _model():
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    # What sentence-transformers uses for this model; the file itself says 128.
    tokenizer.truncation = Truncation(max_length=256)
    tokenizer.padding = None
    options = onnxruntime.SessionOptions()
    # ragci asks several questions at once, so each gets one thread.
    options.intra_op_num_threads = 1
    weights = hf_hub_download(MODEL, "onnx/model.onnx")
    session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])
    return tokenizer.compile(), session


def embed(text):
    tokenizer, session = _model()
    ids = np.array([tokenizer.encode(text).ids])
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return (mean / np.linalg.norm(mean)).tolist()
