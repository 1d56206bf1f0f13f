"""The example recommender, which embq's optimizer trains."""

import json
import sys

import pytest
from support import ROOT, assert_same_bits, torchrun

import embq

sys.path.append(str(ROOT / "scripts/manual"))

from training_quality import Way, scores

RECORDED = {
    (one["model"], Way(one["format"], one["trained"], one["method"])): one
    for one in json.loads((ROOT / "docs/measurements/quality.json").read_text())["results"]
    if "trained" in one
}
# Each way, what it is compared with, and how much more loss it may have.
TARGETS = [
    (Way("int8", "in place"), Way("fp32", "in fp32"), 0.0005),
    (Way("int4", "in place"), Way("int4", "in fp32"), 0.001),
]


@pytest.mark.slow
def test_a_seed_trains_to_its_recorded_losses_within_the_targets():
    found = dict(scores(16, 0, [way for target in TARGETS for way in target[:2]]))
    for way, (loss, _) in found.items():
        assert abs(loss - RECORDED["recommender at dim 16", way]["log_losses"][0]) < 0.0002
    for ours, theirs, margin in TARGETS:
        assert found[ours][0] < found[theirs][0] + margin


def test_every_recorded_seed_is_within_the_targets_and_the_manual_quotes_the_means():
    models = [f"recommender at dim {dim}" for dim in (16, 64)]
    for model in models:
        for ours, theirs, margin in TARGETS:
            losses = (RECORDED[model, way]["log_losses"] for way in (ours, theirs))
            assert all(one < other + margin for one, other in zip(*losses, strict=True))
    page = (ROOT / "docs/performance.md").read_text()
    for way in {way for _, way in RECORDED}:
        if way.trained == "in fp32" and embq.formats()[way.format].bits >= 8:
            continue  # they all have fp32's loss, and the manual lists only one
        figures = (RECORDED[model, way][field] for model in models for field in ("log_loss", "auc"))
        assert " | ".join(f"{figure:.4f}" for figure in figures) in page, way


@pytest.mark.slow
def test_the_example_resumes_on_other_ranks_and_publishes_its_tables():
    example = ROOT / "docs/examples/train_recommender.py"
    torchrun(2, example, "run", "--steps", 50, "--format", "int4")
    said = torchrun(1, example, "run", "--steps", 300, "--format", "int4")
    assert "steps 50 to 300" in said and float(said.split("AUC ")[1]) > 0.88
    trained = embq.load("run/training.embq")
    for name, table in embq.load("run/serving.embq").items():
        assert_same_bits(table.packed(), trained[name.removeprefix("sparse.")].packed())
