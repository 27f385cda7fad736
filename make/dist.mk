# Installing and packaging. docs/install.md describes the layout.

PREFIX     ?= /usr/local
PLUGIN_DIR ?= /opt/nomad/data/plugins
DESTDIR    ?=

DIST    ?= dist
ARCHES  ?= amd64 arm64
FORMATS ?= deb rpm

NFPM_VERSION := 2.45.2
NFPM         := $(TOOLS)/nfpm-$(NFPM_VERSION)/bin/nfpm

RELEASE = $(or $(VERSION),$(shell sed -n 's/^var Version = "\(.*\)"/\1/p' internal/base/version/version.go))

.PHONY: install uninstall dist wheel

# Under sudo Go is often not on PATH, and then the last build is installed.
# install(1) replaces a file rather than writing into it, so running agents keep their old one.
install: $(if $(shell command -v $(GO)),build) ## Install the plugins and elastic; takes PREFIX, PLUGIN_DIR and DESTDIR
	@test -x bin/elastic || { echo 'Nothing is built and Go is not on PATH. Run make build first.' >&2; exit 1; }
	install -D -t '$(DESTDIR)$(PLUGIN_DIR)' bin/plugins/*
	install -D -t '$(DESTDIR)$(PREFIX)/bin' bin/elastic

uninstall: ## Remove what make install installed
	rm -f '$(DESTDIR)$(PLUGIN_DIR)/nomad-driver-elastic' '$(DESTDIR)$(PLUGIN_DIR)/nomad-device-elastic' '$(DESTDIR)$(PREFIX)/bin/elastic'

dist: $(NFPM) ## Build archives, deb and rpm packages and their checksums into dist/
	GO='$(GO)' NFPM='$(NFPM)' FORMATS='$(FORMATS)' packaging/dist '$(RELEASE)' '$(DIST)' $(ARCHES)

wheel: ## Build the nomad_elastic package for other launchers into dist/
	@set -e; source=$$(mktemp -d); trap 'rm -rf "$$source"' EXIT; cp -r python/. "$$source"; \
	sed -i 's/^version = .*/version = "$(RELEASE)"/' "$$source/pyproject.toml"; \
	python3 -m pip wheel --quiet --no-deps --wheel-dir '$(DIST)' "$$source"

$(NFPM):
	GOBIN=$(@D) $(GO) install github.com/goreleaser/nfpm/v2/cmd/nfpm@v$(NFPM_VERSION)
