// Package mirrored holds a test that fails when upstream changes a function
// which Keelson stands in for. Read the change, follow it in the file that the
// test names, and then record the new hash.
package mirrored
