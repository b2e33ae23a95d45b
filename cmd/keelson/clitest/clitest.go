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
		t.Errorf("keelson %s should fail with %q; it printed %q, and the error is: %v", strings.Join(args, " "), want, out, err)
	}
}

// Await repeats a command until it succeeds, and prints want.
func (c CLI) Await(t testing.TB, want string, args ...string) {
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
func (c CLI) AwaitReady(t testing.TB) {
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
func (c CLI) AwaitService(t testing.TB, name string, wanted func(Service) bool) (s Service) {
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

// A Member is a row of "keelson nodes list".
type Member struct {
	Name, State, Address, Etcd string
	Roles                      []string
	EtcdLeader, VirtualIP      bool
}

// AwaitLeader returns etcd's leader, once it also serves, and so holds the virtual IP.
func (c CLI) AwaitLeader(t testing.TB) (name string) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		members := Rows[Member](t, c, "nodes", "list")
		i := slices.IndexFunc(members, func(m Member) bool { return m.EtcdLeader && m.VirtualIP })
		if i < 0 {
			return fmt.Errorf("the members are %+v", members)
		}
		name = members[i].Name
		return nil
	})
	return name
}

// AwaitAllReady waits until there are so many nodes, all of them ready and in touch with every controller.
func (c CLI) AwaitAllReady(t testing.TB, count int) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), "status", "-o", "json")
		if err != nil || strings.Count(out, `"state": "ready"`) != count || strings.Count(out, `"state"`) != count || strings.Contains(out, "out of touch") {
			return errors.Join(err, errors.New(out))
		}
		return nil
	})
}

// AwaitThreeVoters waits until etcd has a leader, two followers and room, and so many nodes are ready.
func (c CLI) AwaitThreeVoters(t testing.TB, nodes int) {
	t.Helper()
	graphtest.Eventually(t, c.Patience, func() error {
		out, err := c.Try(t.Context(), "status", "-o", "json")
		if strings.Count(out, `"etcd": "follower"`) != 2 || strings.Count(out, `"state": "ready"`) != nodes || strings.Contains(out, "quota") {
			return errors.Join(err, errors.New(out))
		}
		return nil
	})
	c.AwaitAllReady(t, nodes)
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

// Credential returns an administrator's, for the apiserver.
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
