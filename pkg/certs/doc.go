// Package certs gives a webhook server a certificate that the API server always
// trusts, with no cert-manager, no Secret volume and no leader election.
//
// A [Keeper] runs on every replica. It keeps a CA and a leaf in a Secret, keeps
// the caBundle of every entry in the named webhook configurations, and serves
// from memory. When the CA changes, the bundle holds both, and replicas go on
// serving the old leaf until every API server has had time to see the new CA.
//
// Package health has the server to go with it, and examples/webhook uses both.
//
// It is for admission webhooks, not conversion ones: it writes no CRD's caBundle,
// and starts only once the manager's caches have synced.
//
// A Keeper needs these permissions:
//
//   - in its namespace, list, watch and create on Secrets, with get and update
//     on its own (with External: get, list and watch on that one alone);
//   - in its namespace, create on ConfigMaps, with get, list, watch and update
//     on its state;
//   - in its namespace, list and watch on EndpointSlices;
//   - get, list, watch and patch on the webhook configurations.
package certs
