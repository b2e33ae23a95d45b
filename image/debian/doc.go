// Package debian fetches Debian's packages and unpacks them into a directory, without root and without running
// their scripts.
//
// Packages come from the host's apt, from a directory or from mirrors: see [SourceVariable]. A [Lock] pins their
// versions and hashes. Mirrors drop old versions, so [Fetch] takes the newest version of a package whose pinned one is
// gone, moves whatever must move with it, and reports each such choice. A package that has the pinned version but
// another hash is always an error.
package debian
