_base_ = "rgbt.py"

model = dict(neck=dict(type="SSCF"))
