_base_ = "mmxspec::_base_/two_streams.py"

custom_imports = dict(imports=["mmxspec_projects.icafusion.fusion"])
model = dict(backbone=dict(fusion=[dict(type="ICAFusion", grid=grid) for grid in (20, 16, 10)]))
