"""A program written against embq 0.1. Every later release must run it unchanged."""

import numpy as np
import torch

import embq
import embq.torch

weight = np.array([[0, 1, 2, 3], [10, 11, 12, 13], [20, 21, 22, 23]], np.float32)
ids, offsets = np.array([0, 2, 1]), np.array([0, 2, 3])

rows = embq.pack(weight, "int4", method="minmax", out=None)
assert rows[1].tobytes().hex() == "50fa66320049"
assert embq.unpack(rows, "int4", dim=4)[:, 0].tolist() == [0, 10, 20]

users = embq.quantize(weight, "int4", method="mse", device="cpu")
items = embq.Table.from_packed(rows, "int4", dim=4, device=None)
codes = embq.prepack(weight.astype("u1"), np.ones(3, "f4"), np.zeros(3, "f4"), "int8")
assert (users.shape, users.format, users.device) == ((3, 4), "int4", "cpu")
assert np.array_equal(codes.dequantize(), weight)
assert items.lookup(ids, offsets, weights=None, pooling="mean")[:, 0].tolist() == [10, 10]

lookup = embq.Lookup([items, codes], pooling="sum")
assert lookup(ids, offsets)[0, ::4].tolist() == [20, 10]
assert lookup.check().bad_ids == 0
try:
    items.lookup(ids + 1, offsets)
except IndexError as error:
    assert isinstance(error, embq.Error)
else:
    raise AssertionError("a bad id went unnoticed")

items.update(ids=np.array([2]), new_rows=weight[1:2])
embq.save("client.embq", {"items": items})
plan = embq.Plan([{"name": "items", "rows": 3, "dim": 4, "format": "int4"}], ranks=1, batch=4)
(communicator,) = embq.Communicator.threads(1)
served = embq.load("client.embq", plan=plan, communicator=communicator)
sharded = embq.Lookup([served["items"]], communicator=communicator, plan=plan, batch=2)
assert sharded(ids, offsets)[:, 0].tolist() == [10, 10]

bags = torch.tensor([[0, 2]])
model = torch.nn.Sequential(torch.nn.EmbeddingBag.from_pretrained(torch.tensor(weight), mode="sum"))
model = embq.torch.convert(embq.torch.prepare_qat(model, "int4"))
assert model(bags)[0, 0] == 20
fresh = embq.torch.quantize(torch.nn.Sequential(torch.nn.EmbeddingBag(3, 4, mode="sum")), "int4")
fresh.load_state_dict(model.state_dict())
assert torch.equal(fresh(bags), model(bags))
embq.torch.check(fresh)
print("ok")
