#!/bin/sh
# Prints a folder that holds etcd and kube-apiserver, fetching them if need be.
set -eu
version=1.34.3
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

complete() { [ -x "$1/etcd" ] && [ -x "$1/kube-apiserver" ]; }

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
  complete "$KUBEBUILDER_ASSETS" || {
    echo "KUBEBUILDER_ASSETS is $KUBEBUILDER_ASSETS, which lacks etcd or kube-apiserver" >&2
    exit 1
  }
  echo "$KUBEBUILDER_ASSETS"
  exit
fi

conda=$tools/kubernetes-$version
if ! complete "$conda/bin" && command -v micromamba >/dev/null; then
  echo "Fetching etcd and kube-apiserver $version from conda-forge" >&2
  micromamba create -y -q -p "$conda" -c conda-forge "kubernetes-server=$version" etcd >&2 || true
fi
if complete "$conda/bin"; then
  echo "$conda/bin"
  exit
fi

go run sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3 use "${version%.*}.x" --bin-dir "$tools/envtest" -p path || {
  cat >&2 <<TEXT

Could not get etcd and kube-apiserver. Do one of these:
  - install micromamba, which fetches them from conda-forge;
  - let setup-envtest reach its downloads;
  - put the two programs in a folder, and set KUBEBUILDER_ASSETS to it.
TEXT
  exit 1
}
