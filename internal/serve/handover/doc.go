// Package handover decides how one set of policies gives way to the next, so that no
// admission fails meanwhile. The decisions are pure functions of their inputs and a time.
//
// Nothing about a change is atomic. Each replica sees the new file at a moment of its
// own, each API server sees the new entries at another, and one write is mutated and
// validated in two calls. Five rules cover the gaps:
//
//  1. An entry may call a policy that this replica has not seen yet. So a replica reads
//     afresh before it gives up: [Roster.Answer].
//  2. An entry may call a policy that was deleted. So that is answered for as long as an
//     entry calls it or may yet be written, and then for as long as an API server may lag:
//     [Rules.Advance]. A replica may never have seen it in force, so it stays in the saved
//     state for that long, where rule 1 finds it.
//  3. A write may be mutated by one version and validated by another. So for a few
//     seconds both may judge it: [Roster.Judges].
//  4. A requirement may be registered without the mutation that meets it. So the
//     mutating entries come first and go last: [ValidatingFirst].
//  5. A replica that is starting may not know every policy yet. So it writes no entries
//     until it does: [Roster.Complete].
//
// The policy store keeps the Roster, and the webhook and the registrar consult it.
package handover
