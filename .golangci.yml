version: "2"
run:
  build-tags: [e2e]
  timeout: 15m
linters:
  default: standard
  enable:
  - bodyclose
  - copyloopvar
  - errorlint
  - forcetypeassert
  - gocritic
  - gosec
  - misspell
  - nilerr
  - noctx
  - nolintlint
  - revive
  - unconvert
  - unparam
  - usestdlibvars
  settings:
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
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [graft.sh/graft]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
