CGROUP2_TESTS ?= ^(TestCgroupV2|TestContainment|TestDevices|TestDevicesOutlastAClientRestart)$$
CGROUP2_BIN   := $(TOOLS)/cgroup2-tests

.PHONY: test-cgroup2
test-cgroup2: build ## Run the containment and device tests on cgroup v2, in an emulated machine
	$(GO) test -trimpath -c -tags cgroup2 -o $(CGROUP2_BIN)/ ./internal/host/sandbox ./e2e
	cd e2e && $(CGROUP2_BIN)/e2e.test -test.run '^$$' >/dev/null # downloads Nomad and Consul
	scripts/cgroup2-vm '(cd internal/host/sandbox && $(CGROUP2_BIN)/sandbox.test) && cd e2e && \
		ELASTIC_E2E_BUILT=1 $(CGROUP2_BIN)/e2e.test -test.parallel 2 -test.timeout 25m -test.v -test.run "$(CGROUP2_TESTS)"'
