"""The first example of docs/pytorch.md, which operators_test.py runs."""

import megcore.torch
import torch

device = megcore.torch.register_device("sim")

model = torch.nn.Linear(4, 2).to(device)
model(torch.randn(8, 4, device=device)).sum().backward()
print(device, model.bias.grad.tolist())
print(megcore.torch.fallback_counts().most_common(3))
