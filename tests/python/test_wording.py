"""Advice names the caller's own interface. conftest.py, and the C tests' FAILS and embq(), also
hold every error that any test meets to that."""

import re
import sys

import numpy as np
import pytest
import torch
from files import embq as run
from support import ROOT, W

import embq
from embq.torch.__main__ import main

NAMES = {
    "c": re.compile(r"\bEMBQ_(LOAD|SAVE|LOOKUP|BAGS)_|\bembq_[a-z]+|\boptions\.[a-z]"),
    "command": re.compile(r"(?<![\w-])--[a-z]+|['`]embq [a-z]+"),
    "python": re.compile(r"\w=(True|\{|N\b)|\bembq\.[a-z]+"),
}
TEXT = r'"(?:\\.|[^"\\])*"'
ARGUMENT = rf"\s*((?:{TEXT}\s*)+)"
WORDED = re.compile(rf"embq_worded\({ARGUMENT},{ARGUMENT},{ARGUMENT}\)")


def interfaces_named(text):
    return {name for name, pattern in NAMES.items() if pattern.search(text)}


def test_the_library_names_a_flag_or_a_keyword_only_in_the_wording_for_it():
    count = 0
    for path in (ROOT / "host").rglob("*.[ch]"):
        code = re.sub(r"/\*.*?\*/|#include.*?\n", "", path.read_text(), flags=re.DOTALL)
        for texts in WORDED.findall(code):
            count += 1
            for own, text in zip(NAMES, texts, strict=True):
                assert interfaces_named(text) <= {own}, (path, text)
        allowed = {"command"} if "cli" in path.relative_to(ROOT).parts else {"c"}
        for text in re.findall(TEXT, WORDED.sub("", code)):
            is_symbol = re.fullmatch(r'"embq[_.][\w.]+"', text)
            is_schema = re.search(r"\bbool \w+=", text)
            is_example = "host/cli" in str(path) and "model.embq" in text
            assert is_symbol or is_schema or is_example or interfaces_named(text) <= allowed, (
                path,
                text,
            )
    assert count > 15


def test_each_interface_gets_its_own_advice():
    table = embq.quantize(np.array(W))
    embq.save("model", {"w": table})
    for call, advice in [
        (lambda: embq.load_into("model", {"w": embq.Table.empty(2, 4)}), "truncate=True"),
        (lambda: embq.load_into("model", {"w": embq.Table.empty(4, 4)}), "grow=True"),
        (lambda: embq.resize("model", "out", "w", 2), "truncate=True"),
        (lambda: embq.save("model", {"w": table.to("meta")}), "discard_stored_rows=True"),
    ]:
        with pytest.raises(embq.ArgumentError, match=advice) as raised:
            call()
        assert interfaces_named(str(raised.value)) == {"python"}
    for arguments, advice in [
        ("resize model -o out --table w --rows 2", "--truncate"),
        ("quantize model -o model --device meta", "--discard-stored-rows"),
    ]:
        said = run(*arguments.split(), status=1).stderr
        assert advice in said and interfaces_named(said) == {"command"}


def test_both_commands_let_the_last_matching_rule_win(monkeypatch):
    rules = ["--table", "*emb*=int4", "--table", "*=fp16"]
    torch.save({"emb": torch.tensor(W)}, "source")
    np.save("emb.npy", np.array(W))
    monkeypatch.setattr(sys, "argv", ["", "convert", "source", "-o", "first", *rules])
    assert main() == 0
    run("quantize", "emb.npy", "-o", "second", *rules)
    assert embq.load("first")["emb"].format == embq.load("second")["emb"].format == "fp16"
