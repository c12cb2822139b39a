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
// A replica must read the bundles first, then the ledger, then the
// Secret, and write only on the condition that nothing has changed since. A CA always
// enters the ledger before it enters a bundle. So if a replica finds a CA in a bundle and
// not in the ledger that it read afterwards, no replica put it there, and it may go.
//
// The simulation in package certs runs these decisions through every kind of fault.
package trust
