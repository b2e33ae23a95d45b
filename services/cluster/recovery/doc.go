// Package recovery starts a cluster again on one node, when the other controllers are lost.
//
// There are two ways. [FromOwnData] lets a surviving controller go on alone with the data that it has. A [Restore]
// makes any node the only controller, with the data of a backup. Either starts a new recovery epoch, which makes
// every other node give way when it returns: see package membership.
//
// Both change several files, which must change together. So they first save a [Plan] with all the new contents, as one
// "keelson-refounding" document. That commits the recovery. [Finish] then puts the files in place, while nothing runs
// that uses them, and does so again after a power cut. The node therefore has either the old cluster or the new one.
//
// A [Readmission] is committed and finished in the same way. It brings back a node that the cluster has shut out.
package recovery
