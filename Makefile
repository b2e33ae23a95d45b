# docs/contributing.md says what each target does.

# Any other settings would compile all of Kubernetes again.
export CGO_ENABLED := 0
export TAGS := grpcnotrace
export GOFLAGS := -trimpath -buildvcs=false -tags=$(TAGS)
export PATH := $(CURDIR)/out/go/bin:$(PATH):/usr/local/go/bin

# The race detector needs cgo, and so a second build. None of these links Kubernetes' servers.
RACE := ./base/graph/... ./base/logs ./base/process ./cli/localcluster/lan ./services/api/nodeapi \
	$(addprefix ./services/cluster/,apiproxy configrollout membership peerapi)
# These move megabytes in one goroutine, which takes minutes under the race detector and shows it nothing.
BULKY := ^TestTheHistoryStaysWithin|^TestRevisionsShareThePieces
GENERATED := api/node/v1/node.pb.go api/node/v1/node_grpc.pb.go api/config/schema.gen.json api/config/upstream.gen.json docs/reference.md docs/reasons.md
comma := ,
protogen = out/tools/protogen api $(1) node/v1/node.proto out/tools/protoc-gen-go out/tools/protoc-gen-go-grpc

.PHONY: up build dist test test-host test-namespaces test-core test-all test-bazel bench conformance lint generate lock setup setup-qemu setup-namespaces setup-test tools clean
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

up: $(if $(filter namespaces,$(KEELSON_DRIVER)),setup-namespaces,setup-qemu) build
	out/keelson up

build dist: setup
	go run ./image/build -version '$(VERSION)' -extras '$(EXTRAS)' image cli $(if $(filter dist,$@),archive)

# An emulated machine takes one core, and clusters in namespaces mostly wait.
test: setup-test build
	$(MAKE) SIDE_BY_SIDE=yes -j2 -k test-namespaces test-core test-host

# A failure is followed by pages of the nodes' logs, so the tests' own words are repeated at the end.
scenarios = bash -o pipefail -c "go test -vet=off -count=1 -timeout 60m -v $(2) | tee out/$(1).log" || \
	{ grep -A1 -E '^ +\w+_test\.go:[0-9]+: ' out/$(1).log | cut -c-400 | tail -40; grep -E '^ *--- FAIL' out/$(1).log; exit 1; }
AS_ROOT := -exec $(CURDIR)/qemu-tests/as-root

test-core: $(if $(SIDE_BY_SIDE),,setup-qemu build)
	$(call scenarios,core,-tags $(TAGS)$(comma)qemu -run '^TestCore' ./qemu-tests)

test-namespaces: $(if $(SIDE_BY_SIDE),,setup-test build)
	$(call scenarios,namespaces,$(AS_ROOT) -parallel 3 -skip '^TestLong' ./qemu-tests/namespaces)

test-host: $(if $(SIDE_BY_SIDE),,setup-test build)
	go test -C api -vet=off ./...
	go test -C tools -vet=off ./...
	go test -vet=off -count=1 -timeout 30m -skip '^TestLong' $$(go list ./... | grep -v /qemu-tests/namespaces)
	CGO_ENABLED=1 go test -vet=off -race -timeout 30m -skip '^TestLong|$(BULKY)' $(RACE)

test-all: export RUN := $(value RUN)
test-all: setup-test build
	qemu-tests/run "$$RUN"

bench: setup-test build
	go test $(AS_ROOT) -vet=off -tags $(TAGS),qemu -timeout 4h -v -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -p 1 ./qemu-tests/bench ./qemu-tests/namespaces ./services/cluster/peerapi

# A KUBECONFIG that is merely in the environment may name a cluster that is in use.
conformance: export CONFORMANCE_KUBECONFIG := $(if $(filter command line,$(origin KUBECONFIG)),$(shell realpath -m -- '$(KUBECONFIG)'))
conformance: export CONFORMANCE_FOCUS := $(value FOCUS)
conformance: export CONFORMANCE_PARALLEL := $(PARALLEL)
conformance: export CONFORMANCE_SERVE := $(SERVE)
conformance: setup-test build
	go test -vet=off -tags $(TAGS),qemu -c -o out/suites/conformance ./qemu-tests/conformance
	cd qemu-tests/conformance && exec ../../out/suites/conformance -test.v -test.run '^TestConformance$$'

test-bazel: build
	tools/compare-bazel

lint: tools
	out/tools/golangci-lint run --build-tags $(TAGS),qemu ./...
	cd api && ../out/tools/golangci-lint run ./...
	cd tools && ../out/tools/golangci-lint run ./...
	go vet -tags $(TAGS),qemu ./...
	go vet -C api ./...
	go vet -C tools ./...
	GOFLAGS='$(GOFLAGS),qemu' out/tools/steps ./...
	cd api && ../out/tools/steps ./...
	cd tools && ../out/tools/steps ./...
	for module in . api tools; do go -C $$module mod tidy -diff || exit; done
	$(call protogen,out/generated/api)
	go run ./cmd/configgen out/generated
	for file in $(GENERATED); do cmp $$file out/generated/$$file || { echo 'run "make generate"'; exit 1; }; done

generate: tools
	$(call protogen,api)
	go run ./cmd/configgen .
	go test -vet=off ./init -run ThePageOfServices -update
	go test -vet=off ./cmd/keelson -run CommandsPage -update

lock: setup
	go run ./image/build -extras '$(EXTRAS)' lock

tools: setup
	go build -C tools -o ../out/tools/ tool ./protogen ./steps

setup:
	@tools/setup

setup-qemu:
	@tools/setup qemu

setup-namespaces:
	@tools/setup namespaces

setup-test:
	@tools/setup test

clean:
	rm -rf out
