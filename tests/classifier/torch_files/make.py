"""Wrote the two files here, with PyTorch 2.13: one state dict in each of its formats."""

from pathlib import Path

import torch

grid = torch.arange(12.0).reshape(3, 4)
layer = torch.nn.Linear(1, 1, bias=False)
optimizer = torch.optim.AdamW(layer.parameters())
scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3])
layer(torch.ones(1)).backward()
optimizer.step()
state = layer.state_dict()
state |= {"weight": torch.nn.Parameter(grid), "view": grid.T[1:], "count": torch.tensor(7)}
state |= {"half": grid.half(), "bfloat16": grid.bfloat16(), "double": grid.double()}
record = {"state_dict": state, "optimizer": optimizer.state_dict(), "scheduler": scheduler.state_dict()}
for name, zipped in (("zipped.pth", True), ("legacy.pth", False)):
    torch.save(record, Path(__file__).with_name(name), _use_new_zipfile_serialization=zipped)
