// Package graph supervises services that are joined by typed values.
//
// A [Service] is a function of a context. It declares the values that it
// needs, watches and provides, and the edges follow from that. The graph keeps
// these invariants:
//
//   - A service starts only when every value that it needs is provided.
//   - A service is told to stop when a value that it needs is withdrawn or
//     replaced, but only after all services that need it have stopped.
//   - A service never starts while one that needed its last run is still alive.
//   - A watched value coming and going stops nothing. It orders shutdown only.
//   - A value that is declined is not missed. What needs it is off, and what
//     watches it is not degraded.
//
// A run that ignores its context past [Service.StopTimeout] is reported, left
// behind and counted as stopped. Whatever it provides from then on is ignored.
package graph
