# What `test` and `profile` start from when they are given a trained model and no config.
_base_ = ["datasets/pairs.py", "runtime.py"]

train_dataloader = val_dataloader = val_evaluator = None
test_dataloader = dict(batch_size=10)
test_cfg = dict(type="TestLoop")
