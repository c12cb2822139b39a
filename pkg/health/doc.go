// Package health is an HTTPS server for admission webhooks that can be restarted
// without failing a request, and that says why it is not ready.
//
// Failing a readiness probe does not stop traffic: the API server keeps its
// connections open, and does not retry a request that meets a closed one. So on
// shutdown a [Server] goes unready, keeps answering with "Connection: close"
// until requests have stopped coming, and only then lets the manager stop.
package health
