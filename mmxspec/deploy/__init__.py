from mmxspec.deploy.detectors import ExportedDetector

__all__ = ["ExportedDetector"]
