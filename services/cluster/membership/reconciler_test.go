package membership_test

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/etcd/etcdtest"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if _, ok := errors.AsType[*membership.Refusal](err); !ok || !strings.Contains(err.Error(), want) {
		t.Errorf("want a refusal with %q, got %v", want, err)
	}
}

// A cluster is real etcd members, with the test in the place of the nodes around them.
type cluster struct {
	*testing.T
	etcd     *etcdtest.Cluster
	secret   pki.Secrets
	settings config.Cluster
	keys     map[string]pki.Certificate
	clients  map[string]*clientv3.Client
	dead     map[string]bool
	// nodes are Kubernetes'.
	nodes map[string]bool
}

func bootstrap(t *testing.T, settings config.Cluster) *cluster {
	t.Parallel()
	settings.SetDefaults()
	_, secrets, err := identity.Bootstrap(seed.Seed{Name: "a"})
	if err != nil {
		t.Fatal(err)
	}
	c := &cluster{
		T:        t,
		etcd:     etcdtest.New(t),
		secret:   secrets,
		settings: settings,
		keys:     map[string]pki.Certificate{},
		clients:  map[string]*clientv3.Client{},
		dead:     map[string]bool{},
		nodes:    map[string]bool{"a": true},
	}
	c.etcd.Member("a").Start()
	cache := membership.NewCache("a", c.key("a"), membership.FirstList(&identity.Identity{Name: "a"}, c.key("a")))
	if err := membership.NewStore(c.etcd.Member("a").Dial(), cache, c.secret, settings).Open(t.Context()); err != nil {
		t.Fatal(err)
	}
	return c
}

func (c *cluster) key(name string) pki.Certificate {
	if c.keys[name].Key == nil {
		c.keys[name] = must(pki.SelfSigned(identity.Request(name)))
	}
	return c.keys[name]
}

func (c *cluster) public(name string) []byte { return c.key(name).Certificate.RawSubjectPublicKeyInfo }

func (c *cluster) leader() (leader string) {
	graphtest.Eventually(c, time.Minute, func() error {
		for name := range c.keys {
			if h := c.etcd.Member(name).Health(); h.Leader == name && h.Trouble == "" {
				leader = name
				return nil
			}
		}
		return errors.New("etcd has no leader")
	})
	return leader
}

// restarted returns the leader's store and cache as after a crash, knowing only who is alive.
func (c *cluster) restarted() (*membership.Store, *membership.Cache) {
	self := c.leader()
	cache := membership.NewCache(self, c.key(self), membership.List{})
	for name := range c.keys {
		if h := c.etcd.Member(name).Health(); h.Trouble == "" {
			cache.SetPresence(name, &membership.Presence{Quorate: true, Leader: h.Leader})
		}
		if name != self && !c.dead[name] {
			must(cache.Attach(name, "boot", netip.Addr{}))
		}
	}
	if c.clients[self] == nil {
		c.clients[self] = c.etcd.Member(self).Dial()
	}
	return membership.NewStore(c.clients[self], cache, c.secret, c.settings), cache
}

func (c *cluster) store() *membership.Store {
	store, _ := c.restarted()
	return store
}

func applicant(name string, key []byte) membership.Applicant {
	return membership.Applicant{Name: name, MachineID: "machine", Key: key}
}

func (c *cluster) join(name string, roles ...string) {
	token, _, err := c.store().CreateToken(c.Context(), membership.TokenRequest{
		Creator: membership.OwnerID, Roles: roles, TTL: time.Hour, Uses: 1,
	})
	if err != nil {
		c.Fatal(err)
	}
	must(c.store().Admit(c.Context(), token.ID, applicant(name, c.public(name))))
	c.nodes[name] = true
}

// settle runs a new reconciler for each step, until it has nothing to do, and returns the steps.
func (c *cluster) settle(afterEach func()) (steps []string, view membership.View) {
	graphtest.Eventually(c, 4*time.Minute, func() error {
		for {
			store, cache := c.restarted()
			ctx, cancel := context.WithTimeout(c.Context(), 5*time.Second)
			reconciler := membership.Reconciler{Store: store, PeerURL: c.etcd.PeerURL, DeleteNode: c.deleteNode}
			done, err := reconciler.Step(ctx)
			cancel()
			view = cache.View()
			if view.Revision != 0 {
				c.obey(view)
			}
			if err != nil || done == "" {
				return err
			}
			steps = append(steps, done)
			if afterEach != nil {
				afterEach()
			}
		}
	})
	return steps, view
}

// deleteNode fails after it has had its effect, as a crash would.
func (c *cluster) deleteNode(_ context.Context, name string) error {
	if c.nodes[name] {
		delete(c.nodes, name)
		return errors.New("crashed")
	}
	return nil
}

// obey runs etcd on the nodes that are its members, as they would.
func (c *cluster) obey(view membership.View) {
	var inEtcd []string
	for _, m := range view.Where((*membership.Member).InEtcd) {
		inEtcd = append(inEtcd, m.Name)
	}
	if learners := view.Where(func(m *membership.Member) bool { return m.InEtcd() && !m.Voter }); len(learners) > 1 {
		c.Errorf("%d learners at once", len(learners))
	}
	for name := range c.keys {
		if slices.Contains(inEtcd, name) && !c.dead[name] {
			c.etcd.Member(name).Start(inEtcd...)
		} else {
			c.etcd.Member(name).Stop()
		}
	}
}

func (c *cluster) expectVoters(view membership.View, want ...string) {
	c.Helper()
	var recorded, actual []string
	for _, m := range view.Where(func(m *membership.Member) bool { return m.Voter || m.InEtcd() }) {
		recorded = append(recorded, m.Name)
	}
	for _, m := range must(c.etcd.Member(c.leader()).Dial().MemberList(c.Context())).Members {
		if m.IsLearner {
			m.Name += " (a learner)"
		}
		actual = append(actual, m.Name)
	}
	slices.Sort(actual)
	if !slices.Equal(recorded, want) || !slices.Equal(actual, want) {
		c.Errorf("want the voters %v; the membership has %v, and etcd %v", want, recorded, actual)
	}
}

func TestJoinsAndRemovalsSurviveACrashAfterEveryStep(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	crash := func() {
		leader := c.leader()
		c.etcd.Member(leader).Stop()
		c.etcd.Member(leader).Start(leader)
	}
	c.join("b", config.Controller)
	c.join("c", config.Controller, config.Worker)
	steps, view := c.settle(crash)
	c.expectVoters(view, "a", "b", "c")
	for _, name := range []string{"b", "c"} {
		added := slices.Index(steps, "add "+name+" to etcd as a learner")
		if added < 0 || slices.Index(steps, "give "+name+" a vote") < added {
			t.Errorf("%s should learn before it votes; the steps were %q", name, steps)
		}
	}

	graphtest.Eventually(t, time.Minute, func() error { return c.store().Remove(t.Context(), "a", false) })
	_, view = c.settle(crash)
	c.expectVoters(view, "b", "c")
	if view.Members["a"] != nil || c.nodes["a"] {
		t.Errorf("a is still the member %+v, and has a Node: %v", view.Members["a"], c.nodes["a"])
	}
}

func TestTheLeaderIsDemotedAndQuorumIsGuarded(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	refused(t, c.store().SetRoles(t.Context(), "a", []string{config.Worker}), "a is the last controller")
	refused(t, c.store().Remove(t.Context(), "a", false), "a is the last controller")
	c.join("b", config.Controller)
	c.join("c", config.Controller)
	c.settle(nil)

	c.dead["c"] = true
	c.settle(nil)
	const why = "etcd would lose its quorum: 1 of 2 members would be left, and a quorum is 2; down: c"
	refused(t, c.store().Remove(t.Context(), "b", false), why)
	refused(t, c.store().SetRoles(t.Context(), "b", []string{config.Worker}), why)
	_, view := c.settle(nil)
	refused(t, view.CheckStop("b"), "1 of 3 members would be left")
	if err := view.CheckStop("c"); err != nil {
		t.Fatal(err)
	}
	if err := c.store().Remove(t.Context(), "c", false); err != nil {
		t.Fatal(err)
	}
	c.settle(nil)

	leader := c.leader()
	if err := c.store().SetRoles(t.Context(), leader, []string{config.Worker}); err != nil {
		t.Fatal(err)
	}
	steps, view := c.settle(nil)
	c.expectVoters(view, strings.Trim("ab", leader))
	if steps[0] != "move etcd's leadership to another controller" || !view.Members[leader].Accepted() {
		t.Errorf("the steps were %q, and %s is %+v", steps, leader, view.Members[leader])
	}
}

func TestADeadLearnerDoesNotHoldUpTheQueue(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	c.join("b", config.Controller)
	c.join("c", config.Controller)
	_, view := c.settle(func() { c.dead["b"] = true })
	c.expectVoters(view, "a", "c")
}

func TestARemovalWaitsIfAnotherControllerHasFailedSince(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	c.join("b", config.Controller)
	c.join("c", config.Controller)
	c.settle(nil)
	others := slices.DeleteFunc([]string{"a", "b", "c"}, func(name string) bool { return name == c.leader() })
	leaving, failed := others[0], others[1]
	graphtest.Eventually(t, time.Minute, func() error { return c.store().Remove(t.Context(), leaving, false) })

	c.etcd.Member(failed).Stop()
	store, cache := c.restarted()
	_, err := membership.Reconciler{Store: store, PeerURL: c.etcd.PeerURL, DeleteNode: c.deleteNode}.Step(t.Context())
	refused(t, err, "down: "+failed)
	c.expectVoters(cache.View(), "a", "b", "c")

	stay := slices.DeleteFunc([]string{"a", "b", "c"}, func(name string) bool { return name == leaving })
	_, view := c.settle(nil) // which starts it again
	c.expectVoters(view, stay...)
}

// The learner would be a controller with no envelope for the new cluster key, and could never take a step.
func TestARotationThatBeginsAsALearnerIsAddedRemovesItAgain(t *testing.T) {
	c := bootstrap(t, config.Cluster{})
	rotate := func(to membership.Rotation) {
		move := func(membership.View) (*membership.Transition, error) {
			return &membership.Transition{Rotation: to}, nil
		}
		if err := c.store().Rotate(t.Context(), move); err != nil {
			t.Fatal(err)
		}
	}
	c.join("b", config.Controller)
	reconciler := membership.Reconciler{Store: c.store(), PeerURL: c.etcd.PeerURL}
	if done := must(reconciler.Step(t.Context())); done != "add b to etcd as a learner" {
		t.Fatalf("the first step was %q", done)
	}
	rotate(membership.Rotation{Step: 1, Stage: membership.TrustBoth})
	_, view := c.settle(nil)
	c.expectVoters(view, "a")

	rotate(membership.Rotation{Step: 3})
	_, view = c.settle(nil)
	c.expectVoters(view, "a", "b")
}
