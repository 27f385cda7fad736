.PHONY: proto
proto: ## Regenerate internal/nomadplugin/pb from plugin/protocol/*.proto
	go -C tools/protogen run . $(CURDIR)/plugin/protocol $(CURDIR)/internal/nomadplugin/pb
