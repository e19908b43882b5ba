"""Times this package beside PyTorch and other baselines: python -m benchmarks.run"""
