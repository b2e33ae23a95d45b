// Package bench measures Keelson against upstream's separate binaries. "make
// bench" runs it, and docs/performance.md gives the method.
package bench
