_base_ = "mmxspec::_base_/two_streams.py"

custom_imports = dict(imports=["mmxspec_projects.gaff.fusion"])
model = dict(backbone=dict(fusion=dict(type="GAFF")))
