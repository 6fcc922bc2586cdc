"""Skull stripping with deepbet's two networks: one finds the brain, and one outlines it.

deepbet's own driver keeps a scan's state on the extractor and makes several copies of the whole head, so this one
feeds the networks itself. Tests compare its masks with deepbet's.
"""

import threading
import warnings
from functools import cache
from typing import Any

import numpy as np
import torch
from deepbet import BrainExtraction
from einops import rearrange
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from hippofed_client.mri.volumes import Volume

FINDER_SIDE, OUTLINER_SIDE = 128, 256
MARGIN = 0.1

_loading = threading.Lock()


@torch.no_grad()
def strip_skull(head: Volume) -> tuple[Volume, Volume] | None:
    """Return the head and its brain mask, both cropped to near the brain, or None if there is no brain."""
    with _loading:
        finder, outliner = _networks(head.data.device)
    small = _resized(head.data, (FINDER_SIDE,) * 3)
    low, high = np.quantile(small[::2, ::2, ::2].cpu().numpy(), [0.005, 0.995]).tolist()
    if not high > low:
        return None
    found = _largest_part(_is_brain(finder, small, low, high))
    try:
        centre, size = BrainExtraction.get_bbox(found.cpu().float())
    except AssertionError:  # how deepbet says that it found too little
        return None
    scale, reach = torch.tensor(head.data.shape) / FINDER_SIDE, size * (0.5 + MARGIN)
    starts, stops = ((edge * scale).round().int().clamp(min=0).tolist() for edge in (centre - reach, centre + reach))
    head = head.cropped([slice(start, stop) for start, stop in zip(starts, stops, strict=True)])
    head = head.with_data(head.data.contiguous())
    outlined = _is_brain(outliner, _resized(head.data, (OUTLINER_SIDE,) * 3), low, high)
    brain = _largest_part(_resized(outlined.to(torch.uint8), head.data.shape).bool())
    if not brain.any():
        return None
    outside = _largest_part(functional.pad(~brain, (1,) * 6, value=True))[1:-1, 1:-1, 1:-1]
    return head, head.with_data((~outside).float())


def precision_on(device: torch.device) -> torch.dtype:
    """bfloat16 gives the same masks in less time and memory, but only where the processor has it built in."""
    if device.type == "cuda":
        built_in = torch.cuda.get_device_capability(device)[0] >= 8
    else:
        built_in = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if built_in else torch.float32


@cache
def _networks(device: torch.device) -> tuple[Any, Any]:
    with warnings.catch_warnings(action="ignore"):  # torch deprecates the format of deepbet's weights
        extractor = BrainExtraction(no_gpu=True)
    return extractor.bbox_model.to(device, precision_on(device)), extractor.model.to(device, precision_on(device))


def _is_brain(network: Any, image: Tensor, low: float, high: float) -> Tensor:
    """Scale `image` in place as the networks were trained to expect."""
    image.clamp_(low, high).sub_(low).div_(high - low)
    image.sub_(image.mean())
    image.mul_(0.226 / image.std().clamp(min=1e-6)).add_(0.449)
    # The optimiser's profiling runs cost more than they save.
    with torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
        features_CXYZ = _features(network, image.to(next(network.parameters()).dtype)[None, None])[0]
    # The last layer gives each voxel's eight children two logits each. Only their difference is needed.
    weight_C2222, bias_2 = network.tp_conv2.weight, network.tp_conv2.bias
    margins = torch.einsum("cijk,cxyz->ijkxyz", weight_C2222.diff(dim=1)[:, 0], features_CXYZ)
    brain_XYZ: Tensor = rearrange(margins > -bias_2.diff(), "i j k x y z -> (x i) (y j) (z k)")
    return brain_XYZ


def _features(network: Any, image: Tensor) -> Tensor:
    """Run a LinkNet up to its last layer, with a pooling that is ten times quicker than torch's."""
    relu, (convolution, norm, *_) = getattr(network.conv, "2"), network.init.children()
    states = norm(convolution(image)).relu_()
    for axis in (2, 3, 4):
        even, odd = states.unflatten(axis, (-1, 2)).unbind(axis + 1)
        states, length = even.maximum(odd), odd.shape[axis] - 1
        states.narrow(axis, 1, length).clamp_(min=odd.narrow(axis, 0, length))
    skips = []
    for block in (network.down0, network.down1, network.down2, network.down3):
        skips.append(states)
        states = block(relu, states)
    for block in (network.up0, network.up1, network.up2, network.up3):
        states = block(relu, states) + skips.pop()
    return torch.as_tensor(network.conv(network.tp_conv1(relu, states)))


def _resized(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(image[None, None], tuple(shape), mode="nearest-exact")[0, 0]


def _largest_part(mask: Tensor) -> Tensor:
    parts, count = ndimage.label(mask.cpu().numpy())
    if count < 2:
        return mask
    sizes = torch.bincount(torch.from_numpy(parts).flatten())
    return torch.from_numpy(parts == int(sizes[1:].argmax()) + 1).to(mask.device)
