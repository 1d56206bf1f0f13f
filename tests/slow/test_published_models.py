"""Published Hugging Face models: quantized as they load, saved, and loaded again."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer

os.environ["EMBQ_LIBRARY"] = str(Path(__file__).parents[2] / "build/two-chips/lib/libembq.so")
import embq.torch

MINILM = ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41")
DISTILGPT2 = ("distilbert/distilgpt2", "2290a62682d06624634c1f46a6ad5be0f47f38aa")
TEXTS = ["The cat sleeps on the sofa.", "A kitten is napping.", "Interest rates rose again."]


@pytest.fixture(autouse=True)
def _scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_pytorch_would_decode(weight):
    rows = torch.ops.quantized.embedding_bag_4bit_prepack(weight.detach())
    return torch.ops.quantized.embedding_bag_4bit_unpack(rows)


def test_minilm_through_sentence_transformers():
    floats, model = (SentenceTransformer(MINILM[0], revision=MINILM[1], device="cpu") for _ in "ab")
    unquantized = floats.encode(TEXTS, convert_to_tensor=True)
    words = floats[0].auto_model.get_input_embeddings().weight
    words.data = as_pytorch_would_decode(words)

    embq.torch.quantize(model, {"*.word_embeddings": "int4"}).save("saved")
    loaded = SentenceTransformer("saved", device="cpu")
    assert loaded[0].auto_model.get_input_embeddings().format == "int4"
    ours = loaded.encode(TEXTS, convert_to_tensor=True)
    assert torch.equal(ours, model.encode(TEXTS, convert_to_tensor=True))
    torch.testing.assert_close(ours, floats.encode(TEXTS, convert_to_tensor=True))
    assert 0.98 < torch.cosine_similarity(ours, unquantized).min() < 0.99999

    float_bytes = sum(one.nbytes for one in floats.parameters())
    assert Path("saved/model.safetensors").stat().st_size < float_bytes - 0.86 * words.nbytes
    load = "import sentence_transformers as s; s.SentenceTransformer('saved')"
    without = subprocess.run([sys.executable, "-c", load], capture_output=True, text=True)
    assert without.returncode != 0 and "word_embeddings.weight" in without.stdout + without.stderr


@pytest.mark.parametrize("ties", ["untie", "keep_ties"])
def test_distilgpt2_at_the_addresses_that_its_file_gives(ties):
    name, revision = DISTILGPT2
    kind = transformers.AutoModelForCausalLM
    floats, model = (kind.from_pretrained(name, revision=revision) for _ in "ab")
    assert model.transformer.wte.weight.data_ptr() % 4 != 0
    decoded = torch.nn.Parameter(as_pytorch_would_decode(floats.transformer.wte.weight.clone()))
    floats.transformer.wte.weight = decoded
    if ties == "keep_ties":
        floats.lm_head.weight = decoded

    embq.torch.quantize(model, {"*.wte": "int4"}, **{ties: True}).save_pretrained("saved")
    loaded = kind.from_pretrained("saved")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, revision=revision)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    with torch.no_grad():
        ours, before, theirs = (one(**prompt).logits for one in (loaded, model, floats))
    torch.testing.assert_close(ours, before, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-4)
    assert torch.equal(*(one.generate(**prompt, max_new_tokens=8) for one in (loaded, floats)))
