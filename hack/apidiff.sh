#!/bin/sh
# Fails if an exported name under pkg/ has changed in a way that would break a program.
# With -w it records today's names in place of the last release's: do that at a release.
set -eu
version=v0.0.0-20261121134650-e1094eeca1b5
cd "$(dirname "$0")/.."
records=test/released/api
tools=$PWD/.tools/apidiff-$version
[ -x "$tools/apidiff" ] || GOBIN=$tools go install "golang.org/x/exp/cmd/apidiff@$version"
scratch=$(mktemp)
trap 'rm -f "$scratch"' EXIT

if [ "${1:-}" = -w ]; then
  for package in pkg/*; do
    "$tools/apidiff" -w "$scratch" "./$package"
    gzip -9n <"$scratch" >"$records/${package#pkg/}.gz"
  done
  exit
fi

# To apidiff, an internal type that has moved to another package is a new type. But no
# other module can name its package, and test/released/members.txt guards what is in it.
without_moves() {
  awk -F ': changed from | to ' '
    function plain(type) {
      gsub("graft.sh/graft/internal/[a-z/]*[.]", "", type)
      gsub("Resource", "Name", type) # mutate.Resource is an alias
      return type
    }
    NF != 3 || plain($2) != plain($3)'
}

status=0
for record in "$records"/*.gz; do
  package=pkg/$(basename "$record" .gz)
  gzip -d <"$record" >"$scratch"
  changes=$("$tools/apidiff" -incompatible "$scratch" "./$package")
  changes=$(echo "$changes" | without_moves)
  if [ -n "$changes" ]; then
    printf '%s breaks its released API:\n%s\n' "$package" "$changes" >&2
    status=1
  fi
done
exit $status
