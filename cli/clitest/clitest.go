// Package clitest runs the keelson command in tests, as a user's script would.
package clitest

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/keelson-os/keelson/api/reason"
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

// Command returns a command that has not been started. Its guests are always isolated,
// and it takes neither its driver nor its context from the shell that runs the tests.
func (c CLI) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool {
		return strings.HasPrefix(variable, "KEELSON_DRIVER=") || strings.HasPrefix(variable, "KEELSON_CONTEXT=")
	})
	cmd.Env = append(cmd.Env, "KEELSON_HOME="+c.Home, "KEELSON_ISOLATED=1", "NO_PROXY=*", "KUBERC=off")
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
		err = &Failure{Args: args, Exit: err, Stderr: stderr.String()}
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
func (c CLI) Shows(t testing.TB, want string, args ...string) {
	t.Helper()
	if out := c.Run(t, args...); !strings.Contains(out, want) {
		t.Errorf("keelson %s printed no %q:\n%s", strings.Join(args, " "), want, out)
	}
}

// Mentions checks that text has each of wanted in it.
func Mentions(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in: %s", want, text)
		}
	}
}

// Refuses checks that a command fails, and gives want as the reason on standard error.
func (c CLI) Refuses(t testing.TB, want string, args ...string) {
	t.Helper()
	out, err := c.Try(t.Context(), args...)
	if failure, ok := errors.AsType[*Failure](err); !ok || !strings.Contains(failure.Stderr, want) {
		command := strings.Join(args, " ")
		t.Errorf("keelson %s should fail with %q; it printed %q, and the error is: %v", command, want, out, err)
	}
}

// Rows returns what a command prints with -o json.
func Rows[Row any](t testing.TB, c CLI, args ...string) []Row {
	t.Helper()
	rows, err := TryRows[Row](t.Context(), c, args...)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

// TryRows is [Rows] for a command that may fail. Some print rows and fail too, as "status" does
// when one node is unreachable: then it returns both.
func TryRows[Row any](ctx context.Context, c CLI, args ...string) ([]Row, error) {
	out, failure := c.Try(ctx, slices.Concat(args, []string{"-o", "json"})...)
	var rows []Row
	if err := json.Unmarshal([]byte(out), &rows); err != nil && failure == nil {
		return nil, fmt.Errorf("keelson %s printed no rows: %w\n%s", strings.Join(args, " "), err, out)
	}
	return rows, failure
}

// A Service is a row of "keelson services".
type Service struct {
	Name, State, LastError, Detail, Cause string
	Description, Group                    string
	Reason                                reason.Code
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

// A Status is a row of "keelson status".
type Status struct {
	Name, State, Version, KubernetesVersion, MachineID, BootID string
	Roles, Addresses, Problems, Warnings                       []string
	ProblemDetails, WarningDetails                             []Condition
	// Etcd is leader, follower, down or empty.
	Etcd string
	// Revision is that of the configuration.
	Revision int64
}

// A Condition is a problem or a warning. From a node of the first release it has no reason.
type Condition struct {
	Reason                   reason.Code
	Message, Service, Advice string
}

// Status returns the first node's status.
func (c CLI) Status(t testing.TB) Status {
	t.Helper()
	return Rows[Status](t, c, "status")[0]
}

// A Member is a row of "keelson nodes list".
type Member struct {
	Name, State, Address, Etcd string
	Roles                      []string
	EtcdLeader, VirtualIP      bool
}

// Voters returns the names of etcd's voters, with spaces between.
func (c CLI) Voters(t testing.TB) string {
	t.Helper()
	var names []string
	for _, m := range Rows[Member](t, c, "nodes", "list") {
		if m.Etcd == "voter" {
			names = append(names, m.Name)
		}
	}
	return strings.Join(names, " ")
}

// Credential returns an administrator's TLS settings for the apiserver.
func (c CLI) Credential(t testing.TB) *tls.Config {
	t.Helper()
	settings, err := clientcmd.RESTConfigFromKubeConfig([]byte(c.Run(t, "kubeconfig", "--ttl=24h")))
	if err != nil {
		t.Fatal(err)
	}
	credential, err := rest.TLSConfigFor(settings)
	if err != nil {
		t.Fatal(err)
	}
	return credential
}

// TakeLease gives a lease in kube-system to a holder that never renews it.
func (c CLI) TakeLease(t testing.TB, name string, seconds int) {
	t.Helper()
	c.Run(t, "kubectl", "-n", "kube-system", "patch", "lease", name, "--type=merge", "-p",
		fmt.Sprintf(`{"spec":{"holderIdentity":"usurper","leaseDurationSeconds":%d}}`, seconds))
}

// A Step is a subtest.
type Step struct {
	Name string
	Run  func(*testing.T)
}

// InTurn runs steps of which each builds on those before it, until one fails.
func InTurn(t *testing.T, steps []Step) {
	for _, s := range steps {
		if !t.Run(s.Name, s.Run) {
			return
		}
	}
}
