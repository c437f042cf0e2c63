from mmxspec.evaluation.metrics import MissRateMetric, PairCocoMetric

__all__ = ["MissRateMetric", "PairCocoMetric"]
