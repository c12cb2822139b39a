// Package trust decides which CAs belong in the caBundle and which leaf to serve.
//
// The decisions are pure functions of a [View] and a time. Replicas share them
// through a [Ledger]. A new CA goes through these stages:
//
//	in the Secret -> in the ledger -> in the bundle (trusted) -> settled -> served
//
// and once it has settled, the older ones go through these:
//
//	released -> after the grace period, out of the ledger -> out of the bundle
//
// Writers must read the configurations first, then the ledger, then the Secret,
// and write on the condition that nothing changed. The ledger always gains a CA
// before the bundle does, so a writer who reads in this order cannot mistake
// another replica's new CA for a stranger's.
package trust
