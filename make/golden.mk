.PHONY: golden
golden: ## Run each release that has no golden files yet, and keep what it stores (needs root)
	$(GO) test -trimpath -tags golden -count 1 -timeout 30m -v -run '^TestCaptureGoldenFiles$$' ./e2e
