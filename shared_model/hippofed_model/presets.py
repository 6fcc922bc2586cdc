"""Network sizes."""

from dataclasses import dataclass

from hippofed_model.plan import PresetName


@dataclass(frozen=True, kw_only=True)
class Preset:
    """Sizes of the parts that are built from scratch.

    Attributes:
        overview: Side, in voxels, of the whole-brain volume that the ViT reads.
        window_start: First template voxel of the full-resolution box in which anatomy is outlined.
        window_shape: Size of that box.
        width: Size of the space in which scan and text are fused.
        bfloat16: Whether the encoders compute in bfloat16 where the device can.
        checkpointing: Whether layers are recomputed in the backward pass, to save memory.
    """

    overview: int
    patch: int
    vision_width: int
    vision_layers: int
    window_start: tuple[int, int, int]
    window_shape: tuple[int, int, int]
    width: int
    bfloat16: bool = False
    checkpointing: bool = False

    @property
    def window(self) -> tuple[slice, ...]:
        return tuple(slice(a, a + n) for a, n in zip(self.window_start, self.window_shape, strict=True))


PRESETS: dict[PresetName, Preset] = {
    "tiny": Preset(
        overview=32,
        patch=8,
        vision_width=64,
        vision_layers=2,
        window_start=(32, 33, 29),
        window_shape=(64, 64, 48),
        width=128,
    ),
    "small": Preset(
        overview=64,
        patch=8,
        vision_width=192,
        vision_layers=6,
        window_start=(32, 22, 23),
        window_shape=(64, 80, 64),
        width=256,
        bfloat16=True,
    ),
    "paper": Preset(
        overview=128,
        patch=16,
        vision_width=768,
        vision_layers=12,
        window_start=(32, 14, 23),
        window_shape=(64, 96, 64),
        width=768,
        bfloat16=True,
        checkpointing=True,
    ),
}
