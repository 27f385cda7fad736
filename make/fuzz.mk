FUZZTIME ?= 10s

.PHONY: fuzz
fuzz: ## Fuzz every parser for FUZZTIME each
	@set -e; grep -rEo --include='*_test.go' '^func Fuzz\w+' driver internal | while IFS=': ' read -r file _ name; do \
		echo "$$name in $$(dirname $$file)"; \
		$(GO) test -trimpath -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x ./$$(dirname $$file); \
	done
