_base_ = "tard.py"

model = dict(neck=dict(type="SSCF"))
