"""A program written against embq 0.2. Every later release must run it unchanged."""

import numpy as np
import torch

import embq
import embq.torch

weight = np.array([[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]], np.float32)
offsets = np.array([0, 2])

keyed = embq.quantize(weight, "fp16", keys=np.array([7, -8, 2**50]), unknown="skip", capacity=400)
assert (keyed.mapping, keyed.key_count, keyed.unknown) == ("keys", 3, "skip")
assert keyed.lookup(np.array([2**50, 5]), offsets)[0, 0] == 20
assert keyed.check().unknown_keys == 1
assert embq.save("live.embq", {"users": keyed}, delta=True) == 0
follower = embq.follow("live.embq", device="cpu")
keyed.upsert(keys=np.array([5]), values=weight[1:2])
keyed.erase(np.array([7, 6]), missing_ok=True)
assert embq.save("live.embq", {"users": keyed}, delta=True) == 1
assert follower.advance() and follower.version == 1
assert follower.tables["users"].find(np.array([7, 5])).tolist() == [-1, 3]

embq.reshard("live.embq", "split.embq", shards=2, kind="column")
embq.resize("split.embq", "larger.embq", "users", 500)
embq.verify("larger.embq")
both = embq.Lookup([embq.load("larger.embq")["users"], embq.quantize(weight, mapping="modulo")])
assert both(np.array([5, -8, 4]), np.array([0, 2, 3]))[0, ::4].tolist() == [20, 10]

bell = np.random.default_rng(0).standard_normal((8, 128), np.float32)
assert np.abs(embq.quantize(bell, "tq4").dequantize() - bell).mean() < 0.1
np.save("bell.npy", bell)
assert embq.evaluate("bell.npy")["bell"].score("int8").mean_error < 0.01
embq.convert("bell.npy", "bell.embq", "tq2")
assert embq.load("bell.embq")["bell"].format == "tq2"

table = embq.quantize(weight, "fp32")
optimizer = embq.Optimizer(embq.Lookup([table]), "sgd", lr=0.5)
optimizer.step(np.array([1, 1]), offsets, np.ones((1, 4), np.float32))
assert optimizer.steps == 1 and optimizer.values(table)[1, 0] == 9

config = embq.torch.TableConfig("shops", 100, 4, weight_init_min=1, weight_init_max=1)
sparse = embq.torch.TrainableEmbeddingBagCollection(
    [config], "sgd", lr=0.25, format="fp32", keys={"shops": []}
)
batch = (["shops"], torch.tensor([2**40]), torch.tensor([1]))
assert sparse.add_keys({"shops": batch[1]}) == 1
sparse(*batch).values().sum().backward()
published = embq.torch.publish(sparse, "shops.embq", "fp16", delta=True, unknown="skip")
assert published.result() == 0
served = embq.torch.QuantizedEmbeddingBagCollection(
    [embq.torch.TableConfig("shops", 100, 4, format="fp16")]
)
model_follower = embq.torch.follow(served, "shops.embq")
assert served(*batch).values()[0, 0] == 0.75
sparse(*batch).values().sum().backward()
assert embq.torch.publish(sparse, "shops.embq", "fp16", delta=True, unknown="skip").result() == 1
assert model_follower.advance() and served(*batch).values()[0, 0] == 0.5
print("ok")
