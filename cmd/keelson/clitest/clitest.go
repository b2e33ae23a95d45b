// Package clitest runs the keelson command in tests, as a user's script would.
package clitest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/services/graph/graphtest"
)

// A CLI is the command, with a home.
type CLI struct {
	Program, Home string
	// Patience bounds each wait.
	Patience time.Duration
	// Input is the command's standard input.
	Input string
}

// With returns a CLI whose commands read input.
func (c CLI) With(input string) CLI {
	c.Input = input
	return c
}

// Command returns a command that has not been started. Its guests are always isolated.
func (c CLI) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Program, args...)
	cmd.Env = append(os.Environ(), "KEELSON_HOME="+c.Home, "KEELSON_ISOLATED=1", "NO_PROXY=*", "KUBERC=off")
	cmd.Stdin = strings.NewReader(c.Input)
	return cmd
}

// Try returns a command's standard output. An error quotes its standard error.
func (c CLI) Try(ctx context.Context, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Patience)
	defer cancel()
	cmd := c.Command(ctx, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = &Failure{args, err, stderr.String()}
	}
	return string(out), err
}

// A Failure is a command that did not exit with 0.
type Failure struct {
	Args   []string
	Exit   error
	Stderr string
}

func (f *Failure) Error() string {
	return fmt.Sprintf("keelson %s: %v\n%s", strings.Join(f.Args, " "), f.Exit, f.Stderr)
}

// Run returns the standard output of a command that must succeed.
func (c CLI) Run(t testing.TB, args ...string) string {
	t.Helper()
	out, err := c.Try(t.Context(), args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// Shows checks that a command succeeds, and prints want.
func (c CLI) Shows(t *testing.T, want string, args ...string) {
	t.Helper()
	if out := c.Run(t, args...); !strings.Contains(out, want) {
		t.Errorf("keelson %s printed no %q:\n%s", strings.Join(args, " "), want, out)
	}
}

// Refuses checks that a command fails, and gives want as the reason on standard error.
func (c CLI) Refuses(t *testing.T, want string, args ...string) {
	t.Helper()
	out, err := c.Try(t.Context(), args...)
	if failure, ok := errors.AsType[*Failure](err); !ok || !strings.Contains(failure.Stderr, want) {
		t.Errorf("keelson %s should fail with %q; it printed %q, and the error is: %v", strings.Join(args, " "), want, out, err)
	}
}

// Await repeats a command until it succeeds, and prints want.
func (c CLI) Await(t *testing.T, want string, args ...string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), args...)
		if err == nil && !strings.Contains(out, want) {
			err = fmt.Errorf("keelson %s printed no %q:\n%s", strings.Join(args, " "), want, out)
		}
		return err
	})
}

// AwaitReady waits until all of the node's services run.
func (c CLI) AwaitReady(t *testing.T) {
	t.Helper()
	c.Await(t, `"state": "ready"`, "status", "-o", "json")
}

// Rows returns what a command prints with -o json.
func Rows[Row any](t testing.TB, c CLI, args ...string) (rows []Row) {
	t.Helper()
	if err := json.Unmarshal([]byte(c.Run(t, slices.Concat(args, []string{"-o", "json"})...)), &rows); err != nil {
		t.Fatal(err)
	}
	return rows
}

// A Service is a row of "keelson services".
type Service struct {
	Name, State, LastError, Detail, Cause string
	Needs                                 []string
	PID, Restarts                         int
}

// Services returns the node's services by name.
func (c CLI) Services(t testing.TB) map[string]Service {
	t.Helper()
	all := map[string]Service{}
	for _, s := range Rows[Service](t, c, "services") {
		all[s.Name] = s
	}
	return all
}

// AwaitService waits until a service is as wanted. The node API must answer throughout.
func (c CLI) AwaitService(t *testing.T, name string, wanted func(Service) bool) (s Service) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		if s = c.Services(t)[name]; !wanted(s) {
			return fmt.Errorf("%s is %+v", name, s)
		}
		return nil
	})
	return s
}

// A Status is a row of "keelson status".
type Status struct {
	Name, State, Version, KubernetesVersion, MachineID, BootID string
	Addresses, Problems, Warnings                              []string
}

// Status returns the first node's status.
func (c CLI) Status(t testing.TB) Status {
	t.Helper()
	return Rows[Status](t, c, "status")[0]
}

// TakeLease gives a lease in kube-system to a holder that never renews it.
func (c CLI) TakeLease(t *testing.T, name string, seconds int) {
	t.Helper()
	c.Run(t, "kubectl", "-n", "kube-system", "patch", "lease", name, "--type=merge", "-p",
		fmt.Sprintf(`{"spec":{"holderIdentity":"usurper","leaseDurationSeconds":%d}}`, seconds))
}
