"""The first example of docs/pytorch.md, which operators_test.py runs."""

import sys

import megcore.torch
import torch

device = megcore.torch.register_device(sys.argv[1])
model = torch.nn.Linear(1, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
for _ in range(30):
    x = torch.randn(64, 1, device=device)
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x).backward()
    optimizer.step()
print(device, f"learned {model.weight.item():.2f}")
print(megcore.torch.fallback_counts().most_common(3))
