ETCD_HOME  := $(TOOLS)/etcd-3.4.16
ETCD       ?= $(or $(shell command -v etcd),$(ETCD_HOME)/bin/etcd)
BENCHFLAGS ?=

.PHONY: bench bench-recovery bench-state
bench: ## Run every benchmark; it wants an otherwise idle machine
	@$(MAKE) --no-print-directory bench-recovery
	@$(MAKE) --no-print-directory bench-scale

bench-recovery: build $(ETCD) ## Compare with torchrun, torchft and Paddle's launcher; BENCHFLAGS='-cases ^torch -rounds 5'
	scripts/python-env torch paddle huggingface torchft
	scripts/fetch-model
	CGO_ENABLED=0 $(GO) run -trimpath ./bench -etcd $(ETCD) $(BENCHFLAGS)

bench-state: build ## Run only bench-recovery's cases on lost work, beside disk checkpoints and torchft
	scripts/python-env torch huggingface torchft
	scripts/fetch-model
	CGO_ENABLED=0 $(GO) run -trimpath ./bench -cases ^state/ -rounds 2 $(BENCHFLAGS)

$(ETCD_HOME)/bin/etcd:
	@installer=$$(command -v micromamba || command -v conda) || \
		{ echo "Paddle's launcher needs etcd: put it on PATH, or install micromamba" >&2; exit 1; }; \
	$$installer create --yes --quiet --prefix $(ETCD_HOME) --override-channels --channel conda-forge etcd=$(call pinned,$(ETCD_HOME),etcd)
