_base_ = "rgbt.py"

model = dict(data_preprocessor=dict(realign=dict(type="Realign"), blank=dict(type="BlankNoise")))
