#!/usr/bin/env python3
"""Downloads all-MiniLM-L6-v2, and writes its word embeddings, or as many rows of them as fit."""

import argparse
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
WORDS = "embeddings.word_embeddings.weight"
HEADER_BYTES = 4096
LEAST_ROWS = 2000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="the safetensors file to write")
    parser.add_argument("--most-bytes", type=int, default=sys.maxsize)
    arguments = parser.parse_args()
    weight = load_file(hf_hub_download(MODEL, "model.safetensors", revision=REVISION))[WORDS]
    rows = min(len(weight), (arguments.most_bytes - HEADER_BYTES) // weight[0].nbytes)
    if rows < LEAST_ROWS:
        sys.exit(f"there is no room for {LEAST_ROWS} rows; move other files out of the checkout")
    # The first thousand rows are mostly unused tokens, so the last ones are the better part.
    save_file({WORDS: weight[-rows:]}, arguments.path)
    print(f"{arguments.path} has {rows} of the table's {len(weight)} rows", file=sys.stderr)


if __name__ == "__main__":
    main()
