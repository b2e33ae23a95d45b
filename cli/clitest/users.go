package clitest

import (
	"os"
	"path/filepath"
	"testing"
)

// AddUser returns the CLI of a new user, with a home and a key of their own.
func (c CLI) AddUser(t testing.TB, name, role string) CLI {
	t.Helper()
	user := CLI{Program: c.Program, Home: t.TempDir(), Patience: c.Patience}
	key := user.Run(t, "users", "key")
	access := c.With(key).Run(t, "users", "add", name, "--role", role, "--key=-")
	user.With(access).Run(t, "login", "-")
	return user
}

// Kubeconfig writes a new kubeconfig, and returns its path.
func (c CLI) Kubeconfig(t testing.TB, flags ...string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(c.Run(t, append([]string{"kubeconfig"}, flags...)...)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// A Certificate is a row of "keelson certs list".
type Certificate struct {
	Node, Name, Subject, Issuer, Fingerprint string
	Authority                                bool
}

// CheckReplaced checks that the nodes hold as many certificates as before, and none of those, nor one of their issuers.
func (c CLI) CheckReplaced(t testing.TB, before []Certificate) {
	t.Helper()
	now := Rows[Certificate](t, c, "certs", "list")
	if len(now) != len(before) || len(now) == 0 {
		t.Errorf("there were %d certificates, and there are: %v", len(before), now)
	}
	for _, certificate := range now {
		for _, old := range before {
			if certificate.Fingerprint == old.Fingerprint || certificate.Issuer == old.Issuer {
				t.Fatalf("%+v is left", certificate)
			}
		}
	}
}
