package dashboard

import (
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/notify"
	"github.com/keelson-os/keelson/cli/nodetest"
	"github.com/keelson-os/keelson/cli/servicelist"
	"github.com/keelson-os/keelson/cli/state"
)

func TestOneViewShowsEveryNodeEvenADeadOne(t *testing.T) {
	fake, dead := nodetest.NewCluster(t), nodetest.Worker("b")
	fake.Add(nodetest.Controller("a"), dead)
	dead.Stop()
	var out strings.Builder
	nodetest.Must(t, Print(t.Context(), fake.Conn(), &out))
	for _, want := range []string{"1 of 2 nodes are ready", "unreachable", "b: problem: ", "Services of a"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is not in:\n%s", want, out.String())
		}
	}
}

func TestTheSelectedNodeStaysInViewAndAmongTheNodes(t *testing.T) {
	var b board
	for _, name := range []string{"first", "second", "third"} {
		b.add(name)
	}
	var keys []io.Reader
	for _, key := range []string{"j", keyDown, "j", "q", "k", "k"} {
		keys = append(keys, strings.NewReader(key))
	}
	readKeys(io.MultiReader(keys...), &b, new(notify.Notifier))
	view := strings.Join(b.lines(2, time.Now()), "\n")
	if strings.Contains(view, "first") || !strings.Contains(view, "Services of third") {
		t.Errorf("the view is:\n%s", view)
	}
}

func TestANodeThatHasLeftLosesItsTileForGood(t *testing.T) {
	fake, a, b := nodetest.NewCluster(t), nodetest.Controller("a"), nodetest.Worker("b")
	fake.Add(a, b)
	ended, end := context.WithCancel(t.Context())
	end()
	tracked := tracker{cluster: fake.Conn(), board: &board{}, stops: map[string]context.CancelFunc{}}
	tracked.track(ended, []state.Node{a.Address(), b.Address()})
	tracked.track(ended, []state.Node{a.Address()})
	late := poller{cluster: fake.Conn(), node: b.Address()}
	tracked.board.update(late.look(ended))
	if heading := tracked.board.lines(2, time.Now())[0]; !strings.Contains(heading, "of 1 nodes") {
		t.Errorf("the heading is %q", heading)
	}
}

func TestWhatDoesNotWorkComesFirstAndThenWhatChangedLast(t *testing.T) {
	var names []string
	for _, s := range byUrgency([]servicelist.Service{
		{Name: "old", Since: time.Unix(2, 0)},
		{Name: "off", Since: time.Unix(4, 0), State: "off"},
		{Name: "new", Since: time.Unix(3, 0)},
		{Name: "failed", Since: time.Unix(1, 0), Cause: "it crashed"},
	}) {
		names = append(names, s.Name)
	}
	if got := strings.Join(names, " "); got != "failed new old" {
		t.Errorf("the order is %s", got)
	}
}

func TestTheScreenIsCutToTheTerminal(t *testing.T) {
	got := screen([]string{"█████", "second", "third"}, 3, 2)
	if !strings.Contains(got, normal+"███"+reset) || strings.Contains(got, "sec") {
		t.Errorf("the screen is %q", got)
	}
}
