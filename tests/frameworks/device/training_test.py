"""Whole models, which must follow the CPU step by step."""

import copy
import functools

import megcore.torch
import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint


class Transformer(nn.Module):
    """Learns which token comes next in sequences that count upwards."""

    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(16, 32)
        layer = nn.TransformerEncoderLayer(32, 4, 64, dropout=0.0, batch_first=True)
        self.layers = nn.TransformerEncoder(layer, 2)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(32, 16))

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], device=x.device)
        return self.head(self.layers(self.tokens(x), mask, is_causal=True)).transpose(1, 2)

    @staticmethod
    def batch(data):
        tokens = (torch.randint(16, (8, 1), generator=data) + torch.arange(9)) % 16
        return tokens[:, :-1], tokens[:, 1:]


class Convolutional(nn.Module):
    """Learns which channel is the brightest."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.block = nn.Sequential(nn.ReLU(), nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(inplace=True))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.1), nn.Linear(128, 3))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.block(x))

    @staticmethod
    def batch(data):
        labels = torch.randint(3, (16,), generator=data)
        bright = nn.functional.one_hot(labels, 3)[:, :, None, None]
        return torch.randn(16, 3, 8, 8, generator=data) + bright, labels


OPTIMIZERS = {
    Transformer: functools.partial(torch.optim.AdamW, lr=0.01),
    Convolutional: functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9),
}


def train(kind, device, steps=8):
    """Gives each step's loss, and that of a last batch in evaluation mode."""
    torch.manual_seed(0)
    model = kind().to(device)
    optimizer = OPTIMIZERS[kind](model.parameters())
    torch.manual_seed(1)
    data = torch.Generator().manual_seed(2)

    def loss_of_next_batch():
        x, y = (part.to(device, non_blocking=True) for part in kind.batch(data))
        return nn.functional.cross_entropy(model(x), y)

    losses = []
    for _ in range(steps):
        loss = loss_of_next_batch()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()
        losses.append(loss.item())
    model.eval()
    with torch.inference_mode():
        return [*losses, loss_of_next_batch().item()]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_a_model_trains_to_the_loss_of_the_cpu(device, kind):
    expected = train(kind, "cpu")
    assert expected[-1] < expected[0] / 2
    assert_close(train(kind, device), expected, rtol=1e-3, atol=1e-5)


def gradients(model, x):
    results = torch.utils._pytree.tree_leaves(model(x))
    sum((part * part).sum() for part in results).backward()
    return [part.cpu() for part in (*results, *(p.grad for p in model.parameters()))]


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, nn.LSTMCell, nn.GRUCell])
def test_recurrent_layers(sim, kind, bias):
    model, x = kind(3, 4, bias=bias), torch.randn(5, 3)
    assert_close(gradients(copy.deepcopy(model).to(sim), x.to(sim)), gradients(model, x))


def test_an_encoder_takes_padded_batches_in_evaluation(sim):
    model, x = Transformer().layers.eval(), torch.randn(2, 5, 32)
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        expected = model(x, src_key_padding_mask=padding)
        got = model.to(sim)(x.to(sim), src_key_padding_mask=padding.to(sim))
    assert_close(got.cpu(), expected)


def test_checkpointing_draws_the_same_numbers_again(sim):
    x = torch.ones(99, device=sim, requires_grad=True)
    y = checkpoint(nn.functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_gradients_cross_devices_and_streams(sim):
    other = megcore.torch.register_device("minimal")
    x = torch.ones(64, requires_grad=True)
    y, side = x.to(sim) * 2, torch.Stream(sim)
    side.wait_stream(torch.accelerator.current_stream(sim))
    with side:
        z = y + y
    torch.accelerator.current_stream(sim).wait_stream(side)
    (z + y).to(other).sum().backward()
    assert x.grad.tolist() == [6] * 64


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast(sim, dtype):
    layer, x = nn.Linear(8, 8).to(sim), torch.randn(4, 8, device=sim)
    with torch.autocast("megcore", dtype):
        y = layer(x)
        assert y.dtype == y.relu().dtype == dtype
        assert y.softmax(-1).dtype == y.sum().dtype == y.norm().dtype == torch.float32
        assert y[0].dot(x[0]).dtype == torch.float32
        assert (torch.ones(2, 2) @ torch.ones(2, 2)).dtype == torch.float32
    assert_close(y.float(), layer(x), rtol=0.02, atol=0.02)
    y.sum().backward()
    assert layer.bias.grad.dtype == torch.float32 and layer.bias.grad.tolist() == [4] * 8


def test_the_gradient_scaler_skips_a_step_that_overflows(sim):
    weight = torch.ones(4, 4, device=sim, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 0.25), torch.amp.GradScaler("megcore", 2.0**16)
    for expected in (1, 0.75):
        optimizer.zero_grad()
        with torch.autocast("megcore"):
            loss = (torch.ones(1, 4, device=sim) @ weight).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert weight.unique().tolist() == [expected]
