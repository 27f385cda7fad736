# A Python whose PyTorch has CUDA. The default is installed from PyPI, and takes about 5 GB.
CUDA_ENV   := $(TOOLS)/torch-cuda
GPU_PYTHON ?= $(CUDA_ENV)/bin/python

.PHONY: test-gpu need-gpu
test-gpu: need-gpu $(filter $(CUDA_ENV)/%,$(GPU_PYTHON)) ## Train on CUDA through real Nomad; needs an NVIDIA GPU
	GPU_PYTHON=$(GPU_PYTHON) $(GO) test -trimpath -tags gpu -count 1 -timeout 30m -v -run '^TestRealGPU$$' ./e2e

need-gpu:
	@command -v nvidia-smi >/dev/null || { echo 'make test-gpu needs an NVIDIA GPU and its driver: nvidia-smi is not on PATH.' >&2; exit 1; }

$(CUDA_ENV)/bin/python: | need-gpu
	python3 -m venv $(CUDA_ENV)
	$(CUDA_ENV)/bin/pip install --quiet --requirement scripts/envs/torch.in || { rm -rf $(CUDA_ENV); exit 1; }
