.PHONY: proto
proto: ## Regenerate internal/protocol/pb from plugin/protocol/*.proto
	go -C tools/protogen run . $(CURDIR)/plugin/protocol $(CURDIR)/internal/protocol/pb
