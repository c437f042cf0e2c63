_base_ = "tard_sscf_plain.py"

model = dict(loss_mi=dict(type="MutualInformationLoss"))
