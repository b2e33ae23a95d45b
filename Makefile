# docs/contributing.md says what each target does.

# Any other settings would compile all of Kubernetes again.
export CGO_ENABLED := 0
export TAGS := grpcnotrace
export GOFLAGS := -trimpath -buildvcs=false -tags=$(TAGS)
export PATH := $(CURDIR)/out/go/bin:$(PATH):/usr/local/go/bin

# The race detector needs cgo, and so a second build. These packages are light.
RACE := ./services/graph/... ./services/logs ./services/process ./services/relay ./localcluster/lan
GENERATED := api/node/v1/node.pb.go api/node/v1/node_grpc.pb.go api/config/schema.gen.json api/config/upstream.gen.json docs/reference.md
protogen = out/tools/protogen api $(1) node/v1/node.proto out/tools/protoc-gen-go out/tools/protoc-gen-go-grpc

.PHONY: up build dist test test-host test-core test-all test-bazel bench conformance lint generate setup setup-qemu setup-test tools clean
ifndef SIDE_BY_SIDE
.NOTPARALLEL:
endif

up: setup-qemu build
	out/keelson up

build dist: setup
	go run ./image/build -version '$(VERSION)' -extras '$(EXTRAS)' image cli $(if $(filter dist,$@),archive)

# An emulated machine takes one core, and the host's tests mostly wait.
test: setup-test build
	$(MAKE) SIDE_BY_SIDE=yes -j2 -k test-host test-core

# A failure is followed by pages of the nodes' logs, so the tests' own words are repeated at the end.
test-core: $(if $(SIDE_BY_SIDE),,setup-qemu build)
	bash -o pipefail -c "go test -vet=off -tags $(TAGS),qemu -count=1 -timeout 60m -v -run '^TestCore' ./qemu-tests | tee out/core.log" || \
		{ grep -A1 -E '^ +\w+_test\.go:[0-9]+: ' out/core.log | cut -c-400 | tail -40; exit 1; }

test-host: setup-test
	go test -C api -vet=off ./...
	go test -C tools -vet=off ./...
	go test -vet=off -count=1 -timeout 45m -skip '^TestLong' ./...
	CGO_ENABLED=1 go test -vet=off -race $(RACE)

test-all: export RUN := $(value RUN)
test-all: setup-test build
	qemu-tests/run "$$RUN"

bench: setup-qemu build
	go test -vet=off -tags $(TAGS),qemu -timeout 4h -v -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -p 1 ./qemu-tests/bench ./harness ./services/peers

# A KUBECONFIG that is merely in the environment may name a cluster that is in use.
conformance: export CONFORMANCE_KUBECONFIG := $(if $(filter command line,$(origin KUBECONFIG)),$(shell realpath -m -- '$(KUBECONFIG)'))
conformance: export CONFORMANCE_FOCUS := $(value FOCUS)
conformance: export CONFORMANCE_PARALLEL := $(PARALLEL)
conformance: export CONFORMANCE_SERVE := $(SERVE)
conformance: setup-qemu build
	go test -vet=off -tags $(TAGS),qemu -c -o out/suites/conformance ./qemu-tests/conformance
	cd qemu-tests/conformance && exec ../../out/suites/conformance -test.v -test.run '^TestConformance$$'

test-bazel: build
	tools/compare-bazel

lint: tools
	out/tools/golangci-lint run --build-tags $(TAGS),qemu ./...
	out/tools/golangci-lint run --build-tags $(TAGS),harness ./init/machine
	cd api && ../out/tools/golangci-lint run ./...
	cd tools && ../out/tools/golangci-lint run ./...
	go vet -tags $(TAGS),qemu ./...
	go vet -tags $(TAGS),harness ./init/machine
	go vet -C api ./...
	go vet -C tools ./...
	GOFLAGS='$(GOFLAGS),qemu' out/tools/steps ./...
	GOFLAGS='$(GOFLAGS),harness' out/tools/steps ./init/machine
	cd api && ../out/tools/steps ./...
	cd tools && ../out/tools/steps ./...
	for module in . api tools; do go -C $$module mod tidy -diff || exit; done
	$(call protogen,out/generated/api)
	go run ./cmd/configgen out/generated
	for file in $(GENERATED); do cmp $$file out/generated/$$file || { echo 'run "make generate"'; exit 1; }; done

generate: tools
	$(call protogen,api)
	go run ./cmd/configgen .

tools: setup
	go build -C tools -o ../out/tools/ tool ./protogen ./steps

setup:
	@tools/setup

setup-qemu:
	@tools/setup qemu

setup-test:
	@tools/setup test

clean:
	rm -rf out
