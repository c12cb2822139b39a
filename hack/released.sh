#!/bin/sh
# Prints a folder that holds the last release, building it from git history if need be.
# It is what "make dist" gives, for this machine, and its image is graft:released.
# With --source it builds nothing, and prints the folder of its source.
set -eu
commit=4e573bd86fd3d17c502351edbfe66fe9648451e6
cd "$(dirname "$0")/.."
source=$PWD/.tools/released-$commit

if [ ! -d "$source" ]; then
  git cat-file -e "$commit^{commit}" 2>/dev/null || {
    echo "This clone lacks commit $commit, the last release. If it is shallow, run: git fetch --unshallow" >&2
    exit 3
  }
  mkdir -p "$source.part"
  git archive "$commit" | tar -x -C "$source.part"
  mv "$source.part" "$source"
fi
if [ "${1:-}" = --source ]; then
  echo "$source"
  exit
fi
if [ ! -f "$source/dist/SHA256SUMS" ]; then
  platforms=$(printf 'linux/%s\n%s/%s\n' $(go env GOARCH GOOS GOARCH) | uniq | xargs)
  make -C "$source" dist IMG=graft:released PLATFORMS="$platforms" >&2
fi
echo "$source/dist"
