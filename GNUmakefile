.DEFAULT_GOAL := build

GO      ?= go
TOOLS   := $(CURDIR)/.tools
VERSION ?=
LDFLAGS := $(if $(VERSION),-X nomad-driver-elastic/internal/base/version.Version=$(VERSION))

# The race detector and the device plugin's NVML binding need a C compiler.
HAVE_CC := $(shell command -v "$$($(GO) env CC)" >/dev/null && echo 1 || echo 0)
RACE    ?= $(if $(filter 1,$(HAVE_CC)),-race)
NOT_UNIT := e2e$(if $(filter 0,$(HAVE_CC)),|nvidia|nomad-device-elastic)

# NVML's header marks much of itself as deprecated.
export CGO_CFLAGS ?= -O2 -g -Wno-deprecated-declarations

# Most end-to-end tests wait more than they compute.
PARALLEL  ?= 6
TESTFLAGS ?=

GOLANGCI_LINT := $(TOOLS)/golangci-lint-2.12.2
PYTHON_LINT   := $(TOOLS)/ruff-0.17.5-mypy-2.4.1
pinned         = $(shell echo $(notdir $(1)) | sed -E 's/.*$(2)-([0-9.]+).*/\1/')

.PHONY: help build test test-unit test-e2e python-envs lint lint-go lint-python clean

help: ## List the targets
	@grep -hE '^[a-z0-9-]+:.*## ' $(MAKEFILE_LIST) | sed -E 's/:.*## /\t/' | sort | expand -t 14

BUILD = $(GO) build -trimpath -ldflags '$(LDFLAGS)'

build: ## Build the two plugins and the elastic command into bin/
	CGO_ENABLED=0 $(BUILD) -o bin/plugins/ ./plugin/nomad-driver-elastic
	CGO_ENABLED=0 $(BUILD) -o bin/ ./cmd/elastic
ifeq ($(HAVE_CC),1)
	CGO_ENABLED=1 $(BUILD) -o bin/plugins/ ./plugin/nomad-device-elastic
else
	@echo "The device plugin was not built: it needs a C compiler, such as gcc."
endif

test: ## Get what is missing and run every test
	$(MAKE) --no-print-directory --jobs 2 python-envs test-unit
	$(MAKE) --no-print-directory test-e2e

python-envs:
	scripts/python-env all
	scripts/fetch-model

test-unit: build ## Run the tests outside e2e/
	$(GO) test -trimpath $(RACE) $(TESTFLAGS) $$($(GO) list -e ./... | grep -vE '/($(NOT_UNIT))$$')

test-e2e: ## Run e2e/ on real Nomad and Consul; TESTFLAGS='-run NAME -v' picks tests
	$(GO) test -trimpath $(RACE) -count 1 -timeout 60m -parallel $(PARALLEL) $(TESTFLAGS) ./e2e

lint: lint-go lint-python ## Run the pinned linters

lint-go: $(GOLANGCI_LINT)/bin/golangci-lint
	GOFLAGS="$$GOFLAGS -trimpath" $< run ./...

# Scripts share names such as train.py, so mypy takes one directory at a time. Tests need no annotations.
lint-python: $(PYTHON_LINT)/bin/ruff
	$< check .
	$< format --check .
	cd python && $(PYTHON_LINT)/bin/mypy --config-file ../mypy.ini --cache-dir ../.mypy_cache .
	@set -e; files=$$($< check --show-files . | grep -vE '/(e2e|testdata)/|^$(CURDIR)/python/|\.toml$$'); \
	for dir in $$(dirname $$files | sort -u); do \
		echo "mypy $${dir#$(CURDIR)/}"; $(PYTHON_LINT)/bin/mypy $$(echo "$$files" | grep "^$$dir/[^/]*$$"); \
	done

$(GOLANGCI_LINT)/bin/golangci-lint:
	micromamba create --yes --quiet --prefix $(GOLANGCI_LINT) --override-channels --channel conda-forge \
		golangci-lint=$(call pinned,$(GOLANGCI_LINT),lint) 2>/dev/null || \
	GOBIN=$(@D) $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(call pinned,$(GOLANGCI_LINT),lint)

$(PYTHON_LINT)/bin/ruff:
	python3 -m venv $(PYTHON_LINT)
	$(PYTHON_LINT)/bin/pip install --quiet ruff==$(call pinned,$(PYTHON_LINT),ruff) mypy==$(call pinned,$(PYTHON_LINT),mypy)

clean: ## Remove what was built, and keep what was downloaded
	rm -rf bin dist

include $(wildcard make/*.mk)
