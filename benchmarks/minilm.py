"""all-MiniLM-L6-v2 as an embedding function. Needs onnxruntime and tokenizers<1."""

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession, SessionOptions
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"

_tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
_tokenizer.no_padding()
_tokenizer.enable_truncation(256)
_options = SessionOptions()
_options.intra_op_num_threads = 1  # on one text at a time, more only spin
_model = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"), _options)


def embed(texts):
    return [_vector(np.array([tokens.ids])) for tokens in _tokenizer.encode_batch(texts)]


def _vector(ids):
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    mean = _model.run(None, inputs)[0][0].mean(axis=0)
    return (mean / np.linalg.norm(mean)).tolist()
