"""What importing embq.torch changes in other libraries, whichever is imported first.

None of it has any effect on a model that has no module of embq's.
"""

from typing import Any

import torch

from embq.torch._patches import compiler, guards, word_vectors
from embq.torch._patches.importing import when_imported

_SENTENCE_MODULES = "sentence_transformers.sentence_transformer.modules"


def _join_transformers(modeling_utils: Any) -> None:
    from embq.torch._patches import pretrained

    pretrained.install(modeling_utils.PreTrainedModel)


def install() -> None:
    when_imported("transformers.modeling_utils", _join_transformers)
    when_imported(
        f"{_SENTENCE_MODULES}.static_embedding",
        lambda module: word_vectors.install(module.StaticEmbedding, "embedding"),
    )
    when_imported(
        f"{_SENTENCE_MODULES}.word_embeddings",
        lambda module: word_vectors.install(module.WordEmbeddings, "emb_layer"),
    )
    when_imported(
        "torchrec.distributed.embeddingbag",
        lambda module: guards.refuse_to_shard_training(module.ShardedEmbeddingBagCollection),
    )
    when_imported(
        "torchrec.distributed.embedding",
        lambda module: guards.refuse_to_shard_training(module.ShardedEmbeddingCollection),
    )
    if torch.__version__ < (2, 6):  # type: ignore[operator]
        when_imported("torch.distributed.checkpoint.default_planner", guards.check_stored_shapes)
        when_imported("torch._inductor.lowering", compiler.keep_argument_types)
