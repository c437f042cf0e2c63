"""The description of a trained model that every command reads."""

from typing import Any, Literal

import msgspec

Modality = Literal["visible", "infrared"]


class TrainingData(msgspec.Struct, frozen=True, kw_only=True):
    """The identity of the frames that a model was trained on."""

    data_root: str | None = None
    holdout: float | None = None
    train_list: str | None = None
    test_list: str | None = None
    exclude_list: str | None = None
    fingerprint: dict[str, Any] | None = None


class ModelSpec(msgspec.Struct, frozen=True, kw_only=True):
    """Everything but the weights. It is read from a checkpoint or an export, whose `format_version` versions it.

    Attributes:
        img_size: The longer side of the network input, in pixels.
        frame_size: The camera's width and height, if the input is padded to that shape instead of a square.
        thermal_range: The raw infrared values that map to 0 and 255, or `auto`.
        homography: The content of a file from `mmxspec data align`.
        standalone_modalities: The modalities that the model was trained to use without the other.
        test_cfg: The postprocessing settings, as in `model.test_cfg`.
        model: The model config, without training-only modules. An export has none.
        pipeline: The configs of the test transforms, starting with `LoadPair`. An export has none.
        train_signatures: The concatenated frame signatures of each train set that the weights have seen, in their own
            run or in one that it started from. Format 1 has none.
    """

    classes: list[str]
    img_size: int
    frame_size: tuple[int, int] | None = None
    thermal_range: Literal["auto"] | tuple[float, float] = "auto"
    homography: dict[str, Any] | None = None
    standalone_modalities: list[Modality] = []
    test_cfg: dict[str, Any] = {}
    model: dict[str, Any] | None = None
    pipeline: list[dict[str, Any]] = []
    default_scope: str | None = None
    training_data: TrainingData = TrainingData()
    train_signatures: list[bytes] = []
