"""Everything that needs neither PyTorch nor OpenMMLab, so it starts quickly and runs on small devices."""
