"""Remembers what frozen layers made of an input."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence

import torch
from torch import Tensor, nn


class FrozenOutputs:
    """The latest outputs by their input's content, up to `limit` bytes, and only for the weights that computed them.

    A resumed run starts with none, so an output must not depend on the batch in which it was computed. A GPU
    recomputes faster than its inputs can be fetched and hashed, so only a CPU remembers.
    """

    def __init__(self, layers: Iterable[nn.Module], limit: int) -> None:
        self.limit, self.size = limit, 0
        self._outputs: OrderedDict[Hashable, Tensor] = OrderedDict()
        self._layers = list(layers)
        self._state: list[tuple[int, int]] | None = None

    def usable(self) -> bool:
        """Whether the layers are frozen. If their weights were assigned, swapped or trained, forget everything."""
        parameters = [parameter for layer in self._layers for parameter in layer.parameters()]
        frozen = all(parameter.is_cpu and not parameter.requires_grad for parameter in parameters)
        state = [(parameter.data_ptr(), parameter._version) for parameter in parameters] if frozen else None
        if state != self._state:
            self._outputs.clear()
            self._state, self.size = state, 0
        return frozen and not torch.is_inference_mode_enabled()

    def fetch(self, keys: Sequence[Hashable], compute: Callable[[list[int]], Iterable[Tensor]]) -> Tensor:
        """Stack the keys' outputs. `compute` is given the places of those that are not known."""
        missing = {key: place for place, key in enumerate(keys) if key not in self._outputs}
        if missing:
            for key, output in zip(missing, compute(list(missing.values())), strict=True):
                self._outputs[key] = output.clone()
                self.size += output.nbytes
        for key in keys:
            self._outputs.move_to_end(key)
        stacked = torch.stack([self._outputs[key] for key in keys])
        while self.size > self.limit:
            self.size -= self._outputs.popitem(last=False)[1].nbytes
        return stacked
