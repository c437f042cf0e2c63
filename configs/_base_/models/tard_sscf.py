_base_ = "tard_sscf_mi.py"

model = dict(loss_consistency=dict(type="CrossScaleConsistencyLoss"))
