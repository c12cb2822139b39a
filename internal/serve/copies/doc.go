// Package copies keeps a copy of some Secrets and ConfigMaps in each namespace that their policy selects.
//
// Every replica does this, and there is no leader. The watches only say where to look. Before it writes,
// a replica reads the policies, the source and the namespace afresh, and the write is conditional on the copy
// as it saw it before those reads. So a replica that lags can be late, but undoes nothing.
package copies
