"""Operations that torch, left to itself, runs slowly on a CPU. Each gives the stock result, and is stock on a GPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

T = TypeVar("T")

ROW_STEP = 128
"""oneDNN compiles a kernel for each shape that it meets, so the number of rows is rounded up."""
LARGE_PRODUCT = 2e7


def linear(inputs_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    """torch gives float32 products to MKL, which runs at half of oneDNN's speed on AMD processors."""
    large = inputs_NI.numel() * len(weight_OI) >= LARGE_PRODUCT and len(inputs_NI) >= 2 * ROW_STEP
    if large and inputs_NI.dtype == torch.float32 and _on_onednn(inputs_NI) and not torch.is_autocast_enabled("cpu"):
        outputs_NO: Tensor = _OneDnnLinear.apply(inputs_NI, weight_OI, bias_O)  # type: ignore[no-untyped-call]
        return outputs_NO
    return functional.linear(inputs_NI, weight_OI, bias_O)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input.flatten(0, -2), self.weight, self.bias).view(*input.shape[:-1], self.out_features)


class Conv3d(nn.Conv3d):
    """torch convolves a batch of one small volume ten times as slowly as a batch of two, so one goes as two halves."""

    def forward(self, input: Tensor) -> Tensor:
        usual = (self.kernel_size, self.stride, self.padding, self.dilation) == ((3,) * 3, *[(1,) * 3] * 3)
        if not (usual and len(input) == 1 and input.shape[2] % 2 == 0 and _on_onednn(input)):
            return super().forward(input)
        half = input.shape[2] // 2
        padded = functional.pad(input, (0, 0, 0, 0, 1, 1))
        halves = torch.cat([padded[:, :, : half + 2], padded[:, :, half:]])
        halves = halves.contiguous(memory_format=torch.channels_last_3d)
        halves = functional.conv3d(halves, self.weight, self.bias, padding=(0, 1, 1), groups=self.groups)
        return halves.movedim(1, -1).flatten(0, 1)[None].movedim(-1, 1)


def fixed_product(weight_OI: Tensor, rows: int) -> Callable[[Tensor], Tensor]:
    """Return `linear` for a weight that will meet many batches of about `rows` rows, without gradients."""
    if weight_OI.dtype == torch.bfloat16 and _on_onednn(weight_OI):
        return partial(_product, right_OI=torch.ops.mkldnn._reorder_linear_weight(weight_OI, rows))
    return partial(functional.linear, weight=weight_OI)


def attend(queries_HQD: Tensor, keys_HKD: Tensor, values_HKD: Tensor, mask_QK: Tensor | None = None) -> Tensor:
    """Scaled dot-product attention, with an additive mask. The fused CPU kernel gains nothing from bfloat16."""
    if queries_HQD.dtype == torch.bfloat16 and _on_onednn(queries_HQD):
        scores_HQK = queries_HQD / math.sqrt(queries_HQD.shape[-1]) @ keys_HKD.mT
        return (scores_HQK if mask_QK is None else scores_HQK.add_(mask_QK)).softmax(-1) @ values_HKD
    return functional.scaled_dot_product_attention(queries_HQD[None], keys_HKD[None], values_HKD[None], mask_QK)[0]


def real_rows(states_BTD: Tensor, real_BT: Tensor) -> Tensor:
    """`states_BTD[real_BT]`, with a quicker backward pass."""
    return states_BTD.flatten(0, 1).index_select(0, real_BT.flatten().nonzero()[:, 0])


def recomputed(function: Callable[..., T]) -> Callable[..., T]:
    """Gradient checkpointing. transformers' own works only in training mode, which would switch dropout on."""

    def call(*arguments: Any, **named: Any) -> T:
        if not torch.is_grad_enabled():
            return function(*arguments, **named)
        result: T = checkpoint(function, *arguments, use_reentrant=False, preserve_rng_state=False, **named)
        return result

    return call


def _on_onednn(tensor: Tensor) -> bool:
    return tensor.is_cpu and torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_supported()


def _product(left_NI: Tensor, right_OI: Tensor, bias_O: Tensor | None = None) -> Tensor:
    product_NO: Tensor = torch.ops.mkldnn._linear_pointwise(left_NI, right_OI, bias_O, "none", [], "")
    return product_NO


def _rounded_up(rows_ND: Tensor) -> Tensor:
    missing = -len(rows_ND) % ROW_STEP
    return torch.cat([rows_ND, rows_ND.new_zeros(missing, rows_ND.shape[1])]) if missing else rows_ND


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs_NI: Tensor, weight_OI: Tensor, bias_O: Tensor | None) -> Tensor:
        padded_NI = _rounded_up(inputs_NI)
        context.save_for_backward(padded_NI if context.needs_input_grad[1] else None, weight_OI)
        return _product(padded_NI, weight_OI, bias_O).resize_(len(inputs_NI), len(weight_OI))

    @staticmethod
    def backward(context: Any, gradient_NO: Tensor) -> tuple[Tensor | None, ...]:
        (inputs_NI, weight_OI), wanted = context.saved_tensors, context.needs_input_grad
        padded_NO = _rounded_up(gradient_NO)
        return (
            _product(padded_NO, weight_OI.T)[: len(gradient_NO)] if wanted[0] else None,
            _product(inputs_NI.T, padded_NO.T).T if wanted[1] else None,
            gradient_NO.sum(0) if wanted[2] else None,
        )
