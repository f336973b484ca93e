"""The fused cells that nn.LSTM and nn.GRU call on a device. The CPU has none to fall back to.

Each gets its gates' products with the input and with the hidden state. What a forward function
returns last is for its backward function alone.
"""

from __future__ import annotations

from typing import Any

import torch

from ._operators import register_operator


def _biased(gates: Any, bias: Any) -> Any:
    return gates if bias is None else gates + bias


def _lstm(_: object, x: Any, h: Any, cell: Any, x_bias: Any = None, h_bias: Any = None) -> Any:
    enter, keep, update, show = (_biased(x, x_bias) + _biased(h, h_bias)).chunk(4, 1)
    enter, keep, update, show = enter.sigmoid(), keep.sigmoid(), update.tanh(), show.sigmoid()
    new_cell = keep * cell + enter * update
    return show * new_cell.tanh(), new_cell, torch.cat([enter, keep, update, show], 1)


def _lstm_backward(
    _: object, d_hidden: Any, d_cell: Any, cell: Any, new_cell: Any, saved: Any, has_bias: bool
) -> Any:
    aten = torch.ops.aten
    d_hidden, d_cell = (torch.zeros_like(cell) if x is None else x for x in (d_hidden, d_cell))
    enter, keep, update, show = saved.chunk(4, 1)
    shown = new_cell.tanh()
    d_cell = d_cell + aten.tanh_backward(d_hidden * show, shown)
    parts = [
        aten.sigmoid_backward(d_cell * update, enter),
        aten.sigmoid_backward(d_cell * cell, keep),
        aten.tanh_backward(d_cell * enter, update),
        aten.sigmoid_backward(d_hidden * shown, show),
    ]
    d_gates = torch.cat(parts, 1)
    return d_gates, d_cell * keep, d_gates.sum(0) if has_bias else None


def _gru(_: object, x: Any, h: Any, hidden: Any, x_bias: Any = None, h_bias: Any = None) -> Any:
    x_reset, x_keep, x_new = _biased(x, x_bias).chunk(3, 1)
    h_reset, h_keep, h_new = _biased(h, h_bias).chunk(3, 1)
    reset, keep = (x_reset + h_reset).sigmoid(), (x_keep + h_keep).sigmoid()
    new = (x_new + reset * h_new).tanh()
    return new + keep * (hidden - new), torch.cat([reset, keep, new, hidden, h_new], 1)


def _gru_backward(_: object, d_hidden: Any, saved: Any, has_bias: bool) -> Any:
    aten = torch.ops.aten
    reset, keep, new, hidden, h_new = saved.chunk(5, 1)
    d_new = aten.tanh_backward(d_hidden * (1 - keep), new)
    d_reset = aten.sigmoid_backward(d_new * h_new, reset)
    d_keep = aten.sigmoid_backward(d_hidden * (hidden - new), keep)
    d_x, d_h = (torch.cat([d_reset, d_keep, last], 1) for last in (d_new, d_new * reset))
    d_biases = (d_x.sum(0), d_h.sum(0)) if has_bias else (None, None)
    return d_x, d_h, d_hidden * keep, *d_biases


def register() -> None:
    aten = torch.ops.aten
    register_operator(aten._thnn_fused_lstm_cell.default)(_lstm)
    register_operator(aten._thnn_fused_lstm_cell_backward_impl.default)(_lstm_backward)
    register_operator(aten._thnn_fused_gru_cell.default)(_gru)
    register_operator(aten._thnn_fused_gru_cell_backward.default)(_gru_backward)
