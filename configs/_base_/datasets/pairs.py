# When a run starts, datasets and transforms take these and `data_root` from the top level.
classes = None  # all of the dataset's
img_size = 640
frame_size = None
holdout = None
train_list = None
test_list = None
exclude_list = None
thermal_range = None
homography = None

train_dataloader = dict(
    batch_size=10,
    sampler=dict(type="PairSampler", shuffle=True),
    collate_fn=dict(type="pair_collate"),  # `training` is set from the target format that the head accepts.
    dataset=dict(
        type="PairDataset",
        split="train",
        pipeline=[
            dict(type="LoadPair", cache_gib=16),
            dict(type="PairMosaic"),
            dict(type="PairAffine", zoom=0.5, shift=0.1),
            dict(type="PairFlip", prob=0.5),
            dict(type="PairJitter", hue=0.015, saturation=0.7, value=0.4, infrared=0.2),
            dict(type="PackPair"),
        ],
    ),
)
val_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=False),
    collate_fn=dict(type="pair_collate"),
    dataset=dict(
        type="PairDataset",
        split="val",
        test_mode=True,
        pipeline=[dict(type="LoadPair"), dict(type="PairLetterbox"), dict(type="PackPair")],
    ),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], split="test"))
val_evaluator = dict(type="PairCocoMetric")  # KAIST's layout adds the miss rate.
test_evaluator = val_evaluator
