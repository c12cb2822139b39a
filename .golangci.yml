version: "2"
run:
  build-tags: [e2e]
  timeout: 30m
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - depguard
  - errorlint
  - forcetypeassert
  - gocritic
  - gosec
  - lll
  - misspell
  - nilerr
  - noctx
  - nolintlint
  - revive
  - unconvert
  - unparam
  - usestdlibvars
  settings:
    # Imports run one way. docs/maintainers/architecture.md has the picture.
    depguard:
      rules:
        base:
          files: ["**/internal/jsontree/**", "**/internal/display/**", "**/internal/trust/**", "**/pkg/health/**", "!$test"]
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        yamldoc:
          files: ["**/internal/yamldoc/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/jsontree
          - graft.sh/graft/internal/display
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        kube:
          files: ["**/internal/kube/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/kube
          - graft.sh/graft/internal/jsontree
          - graft.sh/graft/internal/display
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        engine:
          files: ["**/internal/engine/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/engine
          - graft.sh/graft/internal/kube
          - graft.sh/graft/internal/yamldoc
          - graft.sh/graft/internal/jsontree
          - graft.sh/graft/internal/display
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        admit:
          files: ["**/internal/admit/**", "**/pkg/mutate/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/admit
          - graft.sh/graft/internal/display
          - graft.sh/graft/internal/engine
          - graft.sh/graft/internal/kube
          - graft.sh/graft/internal/jsontree
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        control:
          files: ["**/internal/control/**", "**/pkg/certs/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/control
          - graft.sh/graft/internal/trust
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        doctor:
          files: ["**/pkg/doctor/**", "!$test"]
          list-mode: lax
          allow:
          - graft.sh/graft/internal/control
          - graft.sh/graft/internal/trust
          - graft.sh/graft/internal/kube
          - graft.sh/graft/internal/jsontree
          - graft.sh/graft/internal/display
          deny: [{pkg: graft.sh/graft, desc: it is not below this package}]
        serve:
          files: ["**/internal/serve/**", "!$test"]
          deny:
          - {pkg: graft.sh/graft/internal/cli, desc: the commands are above the replica}
        product:
          files: ["**/cmd/**", "**/internal/cli/**", "**/internal/serve/**", "!$test"]
          deny:
          - {pkg: graft.sh/graft/internal/rig, desc: it is for tests}
        no-io:
          files: ["**/internal/kube/**", "**/internal/engine/**", "**/pkg/mutate/**", "**/internal/trust/**", "**/internal/admit/**", "!$test"]
          deny:
          - {pkg: net/http, desc: this package does no I/O}
          - {pkg: os, desc: this package does no I/O}
          - {pkg: k8s.io/client-go/rest, desc: this package does no I/O}
          - {pkg: sigs.k8s.io/controller-runtime, desc: this package does no I/O}
    lll:
      line-length: 140
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    gosec:
      excludes:
      - G104 # errcheck covers it
      - G304 # the CLI exists to read the files that it is given
  exclusions:
    rules:
    # Tests and build tools run programs and servers of their own, with made-up
    # credentials and seeded randomness.
    - path: (_test\.go$|^test/|^internal/rig/|^hack/)
      linters: [gosec]
      text: G(101|204|404|702|703|704|705)
    # A table of cases reads best with one case to a line.
    - path: _test\.go$
      linters: [lll]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [graft.sh/graft]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
