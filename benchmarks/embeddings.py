"""Embeddings for the search benchmark: real sentence embeddings, and synthetic ones with more dimensions."""

import math
import os
from pathlib import Path

import numpy as np
lazy import onnxruntime
lazy from huggingface_hub import hf_hub_download
lazy from text import load_package_descriptions
lazy from tokenizers import Tokenizer

MODEL_ID = "Xenova/all-MiniLM-L6-v2"
DIMENSION_COUNT = 384
MAX_BATCH_SIZE = 64
CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "knn-benchmarks")


def load_sentence_embeddings(row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the embeddings of Debian's package descriptions, and their section codes. Both are cached on disk."""
    cache_path = CACHE_DIRECTORY / f"sentences-{row_count}.npz"
    if not cache_path.exists():
        sections_by_text = dict(load_package_descriptions())
        texts, sections = zip(*list(sections_by_text.items())[:row_count])
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.savez(cache_path, table=embed_texts(texts), labels=np.unique(sections, return_inverse=True)[1])
    with np.load(cache_path) as arrays:
        return arrays["table"], arrays["labels"]


def embed_texts(texts: tuple[str, ...]) -> np.ndarray:
    """Return float32 unit vectors with shape (len(texts), 384)."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL_ID, "tokenizer.json")).compile()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(hf_hub_download(MODEL_ID, "onnx/model.onnx"), options)
    token_ids = [np.trim_zeros(np.array(tokenizer.encode(text).ids, np.int64)) for text in texts]
    lengths = np.array(list(map(len, token_ids)))
    embeddings = np.empty((len(texts), DIMENSION_COUNT), np.float32)
    for length in np.unique(lengths):  # Texts of equal length need no padding.
        text_indices = np.flatnonzero(lengths == length)
        for batch_indices in np.array_split(text_indices, math.ceil(len(text_indices) / MAX_BATCH_SIZE)):
            ids = np.stack([token_ids[index] for index in batch_indices])
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            embeddings[batch_indices] = session.run(None, inputs)[0].mean(axis=1)
    return embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)


def make_decaying_spectrum(row_count: int, column_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return float32 Gaussian rows with variance 1 / (i + 10) along the i-th random orthogonal axis, and labels.

    The signs along the first four axes determine the label.
    """
    rng = np.random.default_rng(2)
    factors = rng.standard_normal((row_count, column_count), np.float32)
    rotation = np.linalg.qr(rng.normal(size=(column_count, column_count)))[0]
    loadings = rotation / np.sqrt(np.arange(column_count) + 10)[:, None]
    labels = (factors[:, :4] > 0) @ [1, 2, 4, 8]
    return factors @ loadings.astype(np.float32), labels
