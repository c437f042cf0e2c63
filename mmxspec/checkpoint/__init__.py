"""The checkpoint format and its migrations, pretrained weights and work directories."""
