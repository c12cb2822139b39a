// Package certs gives a webhook server a certificate that the API server always
// trusts, with no cert-manager, no Secret volume and no leader election.
//
// A [Keeper] runs on every replica. It keeps a CA and a leaf in a Secret, keeps
// the caBundle of its targets, and serves from memory. A target is a webhook
// configuration, a CRD with a conversion webhook, or an APIService. When the CA
// changes, the bundle holds both, and replicas go on serving the old leaf until
// every API server has had time to see the new CA.
//
// A Keeper adopts what cert-controller, cert-manager or kube-webhook-certgen left
// in its Secret. Package health has the server to go with it. examples/operator
// uses both, and docs/operators.md is the guide.
//
// A Keeper needs these permissions:
//
//   - in its namespace, create on Secrets, with get, list, watch and update
//     on its own (with External: get, list and watch on that one alone);
//   - in its namespace, create on ConfigMaps, with get, list, watch and update
//     on its state;
//   - in its namespace, list and watch on EndpointSlices, and on its Service;
//   - get, list, watch and patch on its targets, by name.
package certs
