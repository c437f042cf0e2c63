_base_ = "paper.py"

optim_wrapper = dict(optimizer=dict(_delete_=True, type="MuonAdamW", lr=0.012, weight_decay=0.05))
short_run = dict(_delete_=True, max_steps=5000)
# At the full rate, a few dozen steps would overwrite pretrained weights.
pretrained_lr_factor = 0.15

# A config moves this into its dataset's pipeline, after PairAffine.
camera_faults = dict(
    type="RandomCameraFault",
    faults=dict(
        visible_black=0.08,
        visible_constant=0.02,
        visible_noise=0.03,
        infrared_black=0.06,
        infrared_constant=0.02,
        infrared_noise=0.03,
        visible_dark=0.04,
        visible_glare=0.04,
        infrared_flat=0.03,
    ),
)
