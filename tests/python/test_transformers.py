"""Hugging Face models: quantized, saved and loaded again."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support import assert_same_bits
from torch.utils._python_dispatch import TorchDispatchMode

import embq
import embq.torch
from embq.torch import QuantizedWeight

if not torch.cuda.is_available():  # a GPU host need not have it
    import transformers
transformers = pytest.importorskip("transformers")

WORDS, DIM = 97, 16
SIZES = {"vocab_size": WORDS, "hidden_size": DIM, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
ENCODER = SIZES | {"intermediate_size": 8}
DECODER = ENCODER | {"num_key_value_heads": 2, "head_dim": 8}
BOTH = SIZES | {"decoder_start_token_id": 0, "decoder_layers": 1, "decoder_attention_heads": 2}
BOTH |= {"encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "max_position_embeddings": 32}
T5 = SIZES | {"d_kv": 8, "d_ff": 8, "num_decoder_layers": 1, "decoder_start_token_id": 0}
MASKED, CAUSAL, TRANSLATING = (
    "AutoModelForMaskedLM",
    "AutoModelForCausalLM",
    "AutoModelForSeq2SeqLM",
)
FAMILIES = {
    "albert": (MASKED, ENCODER | {"embedding_size": 8}),
    "bart": (TRANSLATING, BOTH | {"scale_embedding": True}),
    "bert": (MASKED, ENCODER),
    "bloom": (CAUSAL, SIZES),
    "clip_text_model": ("AutoModel", ENCODER),
    "deberta-v2": (
        MASKED,
        ENCODER
        | {
            "relative_attention": True,
            "pos_att_type": ["c2p", "p2c"],
            "norm_rel_ebd": "layer_norm",
        },
    ),
    "distilbert": (MASKED, SIZES | {"hidden_dim": 8}),
    "electra": (MASKED, ENCODER | {"embedding_size": 8}),
    "gemma": (CAUSAL, DECODER),
    "gemma3_text": (CAUSAL, DECODER),
    "gpt2": (CAUSAL, SIZES),
    "gpt_neox": (CAUSAL, ENCODER),
    "llama": (CAUSAL, DECODER),
    "m2m_100": (TRANSLATING, BOTH),
    "marian": (TRANSLATING, BOTH | {"decoder_vocab_size": WORDS}),
    "modernbert": (MASKED, ENCODER | {"cls_token_id": 0, "sep_token_id": 2}),
    "mpnet": (MASKED, ENCODER),
    "opt": (CAUSAL, SIZES | {"ffn_dim": 8, "word_embed_proj_dim": DIM}),
    "qwen2": (CAUSAL, DECODER | {"tie_word_embeddings": True}),
    "roberta": (MASKED, ENCODER),
    "t5": (TRANSLATING, T5),
    "whisper": (CAUSAL, BOTH | {"max_target_positions": 32}),
}
IDS = torch.tensor([[0, 5, 96, 7, 2], [0, 9, 9, 3, 2]])


def tiny(family):
    kind, sizes = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, **sizes)
    return getattr(transformers, kind).from_config(config).eval()


def output(model, ids=IDS):
    more = (
        {"decoder_input_ids": ids}
        if hasattr(model.base_model, "encoder") and model.config.is_encoder_decoder
        else {}
    )
    with torch.no_grad():
        return model(input_ids=ids, **more)[0]


def formats(model):
    return {
        name: one.format
        for name, one in model.named_modules(remove_duplicate=False)
        if isinstance(one, QuantizedWeight)
    }


class FloatTables(TorchDispatchMode):
    """Counts the float tensors of the vocabulary's shape that are given memory."""

    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        made = func(*args, **(kwargs or {}))
        if isinstance(made, torch.Tensor) and made.is_floating_point() and not made.is_meta:
            self.count += made.dim() == 2 and len(made) == WORDS
        return made


@pytest.mark.parametrize("ties", ["untie", "keep_ties"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_gives_the_float_models_outputs_and_loads_as_it_was_saved(family, ties):
    model = tiny(family)
    exact = embq.torch.quantize(copy.deepcopy(model), "fp32", **{ties: True})
    torch.testing.assert_close(output(exact), output(model), atol=1e-6, rtol=1e-6)
    has_own_head = model.get_output_embeddings() is not None and (
        ties == "untie" or not model.config.tie_word_embeddings
    )
    embq.torch.quantize(model, "int4", **{ties: True})
    expected = output(model)
    model.tie_weights()
    model.save_pretrained("saved")
    with FloatTables() as made:
        loaded, report = type(model).from_pretrained("saved", output_loading_info=True)
    assert not any(report.values()), report
    assert has_own_head or made.count == 0
    assert formats(loaded) == formats(model) != {}
    assert loaded.state_dict().keys() == model.state_dict().keys()
    assert_same_bits(output(loaded), expected)
    loaded.save_pretrained("again")
    assert (
        Path("again/model.safetensors").read_bytes() == Path("saved/model.safetensors").read_bytes()
    )
    assert saved_tables("again") == saved_tables("saved")


def saved_tables(folder):
    return json.loads(Path(folder, "config.json").read_text())["quantization_config"]


def test_a_saved_model_loads_under_other_heads_dtypes_and_file_sizes():
    model = embq.torch.quantize(
        tiny("bert"), {"*.word_embeddings": "int4", "*.position_*": "int8"}, untie=True
    )
    model.save_pretrained("saved", max_shard_size="5KB")
    assert not hasattr(model.config, "quantization_config")
    base = transformers.AutoModel.from_pretrained("saved")
    assert_same_bits(output(base), output(model.bert))
    base.save_pretrained("base")
    classifier = transformers.AutoModelForSequenceClassification.from_pretrained("base")
    assert_same_bits(output(classifier.bert), output(base))
    masked = transformers.AutoModelForMaskedLM.from_pretrained("base")
    assert masked.cls.predictions.decoder.weight is masked.get_input_embeddings().weight
    halved = transformers.AutoModel.from_pretrained("saved", dtype=torch.bfloat16)
    assert output(halved).dtype == torch.bfloat16 and output(base.half()).dtype == torch.float16
    assert sorted(formats(halved).values()) == ["int4", "int8"]


def test_a_model_of_which_a_part_was_quantized_or_trained_is_saved_too():
    model = tiny("bert")
    embq.torch.quantize(model.bert.embeddings, "int4")
    trained = embq.torch.convert(embq.torch.prepare_qat(tiny("llama"), "int4")).eval()
    for one in (model, trained):
        one.tie_weights()
        one.save_pretrained("saved", True, one.state_dict())
        assert_same_bits(output(type(one).from_pretrained("saved")), output(one))


def test_a_loaded_model_generates_and_its_other_layers_train():
    embq.torch.quantize(model := tiny("gemma"), "int8", keep_ties=True).save_pretrained("saved")
    loaded = type(model).from_pretrained("saved")
    assert torch.equal(*(one.generate(IDS[:1, :3], max_new_tokens=3) for one in (model, loaded)))
    loaded(IDS, labels=IDS).loss.backward()
    assert all(one.grad is not None for one in loaded.parameters())


def rewrite(change):
    from safetensors.torch import load_file, save_file

    state = {key: one.clone() for key, one in load_file("saved/model.safetensors").items()}
    change(state, "embeddings.word_embeddings.packed_weight")
    save_file(state, "saved/model.safetensors", {"format": "pt"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state, key: state.pop(key), "no int4 table 'embeddings.word_embeddings'"),
        (lambda state, key: state.update({key: state[key][1:]}), "mismatched|no int4 table"),
        (lambda state, key: state[key][3].fill_(255), "'embeddings.word_embeddings'.*row 3"),
    ],
)
def test_a_damaged_table_is_an_error_and_is_not_made_up(change, message):
    embq.torch.quantize(tiny("bert").bert, "int4").save_pretrained("saved")
    rewrite(change)
    with pytest.raises((embq.Error, RuntimeError), match=message):
        transformers.AutoModel.from_pretrained("saved")


def test_a_model_with_another_quantization_is_refused_before_anything_is_written():
    model = embq.torch.quantize(tiny("bert").bert)
    model.config.quantization_config = {"quant_method": "gptq"}
    with pytest.raises(ValueError, match="has gptq too"):
        model.save_pretrained("saved")
    assert not Path("saved").exists()


@pytest.mark.slow
def test_loading_needs_embq_which_may_be_imported_first():
    model = embq.torch.quantize(tiny("bert").bert, "int4")
    model.save_pretrained("saved")
    torch.save((IDS, output(model)), "expected")
    load = "import torch, transformers\nmodel = transformers.AutoModel.from_pretrained('saved')\n"
    compare = "ids, expected = torch.load('expected')\nassert torch.equal(model(ids)[0], expected)"
    first = "import sys, embq.torch\nassert 'transformers' not in sys.modules\n"
    subprocess.run([sys.executable, "-c", first + load + compare], check=True)
    without = subprocess.run([sys.executable, "-c", load], capture_output=True, text=True)
    assert without.returncode != 0 and "word_embeddings.weight" in without.stderr + without.stdout


def test_the_command_keeps_a_saved_models_tables(command):
    model = embq.torch.quantize(tiny("bert").bert, "int4")
    model.save_pretrained("saved")
    command("quantize", "saved", "-o", "tables", "--format", "int2")
    stored = embq.load("tables")
    for name, table in embq.torch.tables(model).items():
        assert_same_bits(stored[name].packed(), table.packed())


def test_a_model_with_gradient_checkpointing_is_quantized_and_trains():
    model = tiny("llama").train()
    model.gradient_checkpointing_enable()
    embq.torch.quantize(model, "int4")(IDS, labels=IDS).loss.backward()
    assert all(one.grad is not None for one in model.parameters())


def test_the_footprint_counts_the_tables():
    model = tiny("llama")
    floats = model.get_memory_footprint()
    saved = floats - embq.torch.quantize(model, "int4").get_memory_footprint()
    assert saved == WORDS * DIM * 4 - embq.Table.memory_size(WORDS, DIM, "int4", "cpu")


@pytest.mark.parametrize("format", [None, "int8"])
def test_a_new_model_from_a_saved_config_is_saved_as_what_it_is(format):
    embq.torch.quantize(tiny("llama"), "int4").save_pretrained("saved")
    config = transformers.AutoConfig.from_pretrained("saved")
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    embq.torch.quantize(model, {"*": format}).save_pretrained("new")
    assert_same_bits(output(type(model).from_pretrained("new")), output(model))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["static", "words"])
def test_sentence_transformers_that_are_one_table_load_as_they_were_saved(kind):
    import tokenizers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    words, weight = {f"w{at}": at for at in range(WORDS)}, torch.randn(WORDS, DIM)
    if kind == "static":
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "w0"))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        parts = [modules.StaticEmbedding(tokenizer, weight)]
    else:
        tokenizer = modules.tokenizer.WhitespaceTokenizer(list(words))
        parts = [modules.WordEmbeddings(tokenizer, weight), modules.Pooling(DIM)]
    model = SentenceTransformer(modules=parts, device="cpu")
    embq.torch.quantize(model, "int4").save("saved", create_model_card=False)
    with FloatTables() as made:
        loaded = SentenceTransformer("saved", device="cpu")
    assert made.count == 0 and formats(loaded) == formats(model) != {}
    expected = embq.unpack(embq.pack(weight, "int4"), "int4", DIM)[[3, 96]].mean(0)
    torch.testing.assert_close(loaded.encode("w3 w96", convert_to_tensor=True), expected)


@pytest.mark.parametrize("family", ["llama", "gemma"])
def test_under_a_device_map_a_table_and_its_head_get_their_inputs_where_it_lies(family):
    pytest.importorskip("accelerate")
    model = tiny(family)
    model.config.tie_word_embeddings = True
    model.tie_weights()
    embq.torch.quantize(model, "int4", keep_ties=True).save_pretrained("saved")
    places = {f"model.{name}": "cpu" for name, _ in model.model.named_children()}
    places |= {"model.layers": "disk", "lm_head": "cpu"}
    loaded = type(model).from_pretrained("saved", device_map=places, offload_folder="offloaded")
    for module in (loaded.get_input_embeddings(), loaded.lm_head):
        assert torch.device(module._hf_hook.execution_device) == module.weight.device
    assert_same_bits(output(loaded), output(model))
    places["model.embed_tokens"] = "disk"
    with pytest.raises(embq.ArgumentError, match="cannot be offloaded to disk"):
        type(model).from_pretrained(
            "saved", device_map=places, offload_folder="offloaded", offload_buffers=True
        )
