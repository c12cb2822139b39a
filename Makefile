# Every target needs only Go and make, unless its line says otherwise.
VERSION ?= $(shell cat VERSION)
IMG ?= graft:$(VERSION)

# The flags of the Dockerfile and of a release, so that all share one build cache.
GO := CGO_ENABLED=0 GOFLAGS="$(GOFLAGS) -trimpath" go
# The race detector needs cgo, and cgo needs a C compiler.
RACE = $(shell [ "$$(go env CGO_ENABLED)" = 1 ] && command -v "$$(go env CC)" >/dev/null && echo -race)
# Debug information and a second vet would add minutes to a first run.
# By default the race detector sleeps for a second as each program ends.
RACE_TEST = GORACE=atexit_sleep_ms=0 GOFLAGS="$(GOFLAGS) -gcflags=all=-dwarf=false -ldflags=-w" go test $(RACE) -vet=off
# The linter's cache holds absolute paths. Shared between checkouts, it gives findings
# under the other's path, where the exclusions of .golangci.yml do not match.
LINT = CGO_ENABLED=0 GOFLAGS="$(GOFLAGS) -trimpath" GOLANGCI_LINT_CACHE="$(CURDIR)/.tools/lint-cache" golangci-lint
# A test that calls rig.Long runs only with LONG=1.
SHORT = $(if $(LONG),,-short)
CONTROL_PLANE = assets=$$(hack/control-plane.sh) && export KUBEBUILDER_ASSETS="$$assets" &&

.PHONY: help build demo test facts differential twins sets test-race lint e2e e2e-operator e2e-gitops e2e-limits e2e-nodes soak fuzz bench docs dist clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile

build: ## Build bin/graft
	$(GO) build -o bin/graft ./cmd/graft

demo: ## Watch Graft mutate Pods and replace its CA, on a local API server
	@$(CONTROL_PLANE) $(GO) run ./test/demo

# Simulations and measurements of memory are left out of the first command, and run in the second.
test: ## Run the unit and integration tests; LONG=1 adds the long ones
	$(CONTROL_PLANE) $(RACE_TEST) ./cmd/... ./internal/... ./pkg/... ./examples/... ./test/released
	$(CONTROL_PLANE) $(GO) test -vet=off -parallel 10 -timeout 60m $(if $(LONG),-p 1,-short) ./test/integration ./test/oracle ./pkg/certs ./internal/engine ./internal/serve/policystore

facts: ## Ask a real API server anew which fields it fills in, and which cannot change
	$(CONTROL_PLANE) $(GO) test -vet=off -count 1 ./test/oracle -run Facts -update

differential: ## Judge CASES (50000) random rules by a real API server, from the seed SEED (1)
	$(CONTROL_PLANE) $(GO) test -vet=off -count 1 -v -timeout 0 ./test/oracle -run RuleDoes -cases $(or $(CASES),50000) -seed $(or $(SEED),1)

twins: ## Have a real API server run CASES (2000) random policies exported, beside the webhook
	$(CONTROL_PLANE) $(GO) test -vet=off -count 1 -v -timeout 0 ./test/oracle -run DoTheSame\|DoesTheSame -twins $(or $(CASES),2000) -seed $(or $(SEED),1)

sets: ## Hold graft preview to a real API server, on CASES (2000) random sets of policies
	$(CONTROL_PLANE) $(GO) test -vet=off -count 1 -v -timeout 0 ./test/oracle -run PreviewGives -sets $(or $(CASES),2000) -seed $(or $(SEED),1)

test-race: ## Run the integration tests under the race detector
	$(CONTROL_PLANE) $(RACE_TEST) -parallel 6 -timeout 60m -short ./test/integration

lint: ## Build, vet and lint everything; needs golangci-lint
	$(GO) build ./...
	$(GO) vet -tags e2e,testclock ./...
	$(LINT) run

e2e: ## Test on the cluster that KUBECONFIG names; needs kubectl, helm, and graft:dev loaded
	$(GO) test -tags e2e -count 1 -v -timeout 30m -skip 'Soak|Operator|GitOps|Limits|Nodes' ./test/e2e

e2e-operator: ## Like e2e, for examples/operator; needs widget:dev and widget-test:dev loaded
	$(GO) test -tags e2e -count 1 -v -timeout 30m $(SHORT) -run Operator ./test/e2e

e2e-gitops: ## Like e2e-operator, through Argo CD; needs one in the namespace argocd that can read this machine's files
	$(GO) test -tags e2e -count 1 -v -timeout 30m -run GitOps ./test/e2e

e2e-limits: ## Like e2e, with too many policies, objects and connections; stores 1.2 GB in etcd
	$(GO) test -tags e2e -count 1 -v -timeout 60m -run Limits ./test/e2e

e2e-nodes: ## Like e2e, on three nodes and two API servers; needs a way to cut a node off
	$(GO) test -tags e2e -count 1 -v -timeout 30m -run Nodes ./test/e2e

soak: ## Like e2e, but half an hour of faults under load
	$(GO) test -tags e2e -count 1 -v -timeout 90m -run Soak ./test/e2e

fuzz: ## Fuzz each parser for FUZZTIME (20s)
	@grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' cmd internal pkg | while IFS=: read -r file name; do \
		$(GO) test -run '^$$' -fuzz "^$${name#func }\$$" -fuzztime $(or $(FUZZTIME),20s) "./$${file%/*}" || exit 1; \
	done

bench: ## Measure the cost of a review beside other webhooks; needs Linux. PARTS: server, policies, review, growth
	@$(CONTROL_PLANE) $(GO) run ./test/bench $(PARTS)

docs: ## Write anew the CLI reference, the output of the docs' examples, and the chart's presets
	$(GO) test ./cmd/graft ./test/released -run 'TestDocs|TheChartHas' -update

dist: ## Build a release into dist/; IMG= names its image, PLATFORMS= limits it
	$(GO) run ./hack/dist -version "$(VERSION)" -image "$(IMG)" $(if $(PLATFORMS),-platforms "$(PLATFORMS)")

clean: ## Remove what the other targets made
	rm -rf bin dist .tools
