// Package namespaces holds the scenarios that run on the driver of that name: whole nodes with pods, made
// from the files of "make build", at the host's speed. "make test" runs those whose names do not begin with TestLong.
package namespaces
