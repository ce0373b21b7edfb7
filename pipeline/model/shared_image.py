"""An image as the remote cache describes it."""

from typing import Annotated

import msgspec

from pipeline.model.plan import Data


class _RootFs(msgspec.Struct):
    diff_ids: list[Annotated[str, msgspec.Meta(pattern=r"\Asha256:[0-9a-f]{64}\Z")]]


class _Config(msgspec.Struct):
    rootfs: _RootFs


class SharedImage(Data, frozen=True, kw_only=True):
    config: bytes
    """Its OCI configuration."""
    sizes: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]
    """Those of its layers, uncompressed."""
    base: str
    resolved: float
    """This and `base` are as in `BuiltImage`, on the machine that built it."""

    def __post_init__(self) -> None:
        if len(self.layers) != len(self.sizes):
            raise ValueError("its layers are not as listed")

    @property
    def layers(self) -> list[str]:
        return self.layers_in(self.config)

    @staticmethod
    def layers_in(config: bytes) -> list[str]:
        """The SHA-256 of each layer's tar file, from the lowest up. They are the same in every engine."""
        return [layer.removeprefix("sha256:") for layer in msgspec.json.decode(config, type=_Config).rootfs.diff_ids]
