_base_ = "tard_sscf_plain.py"

model = dict(loss_consistency=dict(type="CrossScaleConsistencyLoss"))
