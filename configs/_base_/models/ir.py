_base_ = "rgbt.py"

model = dict(data_preprocessor=dict(modality="ir"))
