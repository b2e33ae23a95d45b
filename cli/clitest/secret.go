package clitest

import (
	"slices"
	"testing"
)

// KeptPassword is what [ReadSecret] prints, in base64.
const KeptPassword = "c3dvcmRmaXNo"

// KeepSecret stores a Secret, to be read after whatever the cluster then goes through.
func (c CLI) KeepSecret(t testing.TB) {
	t.Helper()
	c.Run(t, "kubectl", "create", "secret", "generic", "kept", "--from-literal=password=swordfish")
}

// ReadSecret returns the command that prints that Secret, with the CLI's own flags.
func ReadSecret(flags ...string) []string {
	return slices.Concat(flags, []string{"kubectl", "get", "secret", "kept", "-o", "jsonpath={.data.password}"})
}

// HasSecret checks that the Secret can still be read.
func (c CLI) HasSecret(t testing.TB, flags ...string) {
	t.Helper()
	c.Shows(t, KeptPassword, ReadSecret(flags...)...)
}
