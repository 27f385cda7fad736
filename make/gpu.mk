.PHONY: test-gpu
test-gpu: ## Run a CUDA job through real Nomad; needs an NVIDIA GPU
	@command -v nvidia-smi >/dev/null || { echo 'make test-gpu needs an NVIDIA GPU and its driver: nvidia-smi is not on PATH.' >&2; exit 1; }
	$(GO) test -trimpath -tags gpu -count 1 -v -run '^TestRealGPU$$' ./e2e
