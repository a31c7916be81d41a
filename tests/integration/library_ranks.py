"""For `torchrun`: a bare `Accelerator` and a stock `Trainer`, each of which must join the other rank."""

import sys

import torch
import torch.distributed as dist
from accelerate import Accelerator
from library_programs import gpt2, loader, make_trainer, mlp

import torch_ort  # noqa: F401


def check(model, rows):
    """Each rank has rows of its own, so only shared gradients keep the weights alike."""
    assert {parameter.device.type for parameter in model.parameters()} == {"ort"}
    dist.all_gather_object(both := [None, None], ([p.tolist() for p in model.parameters()], rows))
    assert both[0][0] == both[1][0] and both[0][1] != both[1][1]


accelerator, model = Accelerator(), mlp()
model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.1), loader())
for x, y in batches:
    accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
    optimizer.step()
check(model, x.tolist())

model, rows = gpt2(dropout=0.3).to("ort"), []
model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: rows.append(ids[0].tolist()))
trainer = make_trainer(model, sys.argv[1])
trainer.train()
check(model, rows[0])
assert len(trainer.predict(trainer.train_dataset).predictions) == len(trainer.train_dataset)

resumed = gpt2(dropout=0.3).to("ort")
make_trainer(resumed, sys.argv[1]).train(f"{sys.argv[1]}/checkpoint-2")
torch.testing.assert_close(resumed.state_dict(), model.state_dict())
print("in step")
dist.destroy_process_group()
