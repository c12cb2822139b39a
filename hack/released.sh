#!/bin/sh
# Prints a folder that holds the last release, building it from git history if need be.
# It is what "make dist" gives, for this machine, and its image is graft:released.
set -eu
commit=ada315cf8e7a40768383351f88a20aacabac29ea
cd "$(dirname "$0")/.."
source=$PWD/.tools/released-$commit

if [ ! -f "$source/dist/SHA256SUMS" ]; then
  git cat-file -e "$commit^{commit}" 2>/dev/null || {
    echo "This clone lacks commit $commit, the last release. If it is shallow, run: git fetch --unshallow" >&2
    exit 3
  }
  mkdir -p "$source"
  git archive "$commit" | tar -x -C "$source"
  platforms=$(printf 'linux/%s\n%s/%s\n' $(go env GOARCH GOOS GOARCH) | uniq | xargs)
  make -C "$source" dist IMG=graft:released PLATFORMS="$platforms" >&2
fi
echo "$source/dist"
