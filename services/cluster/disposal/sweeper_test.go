package disposal

import (
	"context"
	"errors"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// A world is the leader a, and the worker w of the disposable group "pool", which is connected and has a Node.
type world struct {
	view    membership.View
	w       *membership.Member
	file    *config.File
	hasNode bool
	apiErr  error

	sweeper  *sweeper
	asked    int
	disposed bool
}

func newWorld() *world {
	w := &world{hasNode: true, file: &config.File{}}
	w.file.Cluster.Groups = map[string]config.Settings{"pool": {Disposable: new(true)}, "pets": {}}
	w.w = &membership.Member{Name: "w", Key: []byte("w"), Roles: []string{config.Worker}, Group: "pool"}
	w.view = membership.View{
		List:      membership.List{Members: map[string]*membership.Member{"w": w.w}},
		Self:      "a",
		Leader:    "a",
		Presence:  map[string]membership.Presence{"a": {Quorate: true}},
		Connected: map[string]bool{"w": true},
	}
	w.sweeper = &sweeper{
		view:     func() membership.View { return w.view },
		members:  w,
		inForce:  func(context.Context) (*config.File, error) { return w.file, nil },
		connect:  func(membership.View) (nodes, error) { return w, nil },
		slowdown: 1,
		log:      slog.New(slog.DiscardHandler),
	}
	return w
}

func (w *world) Close() {}

func (w *world) HasNode(context.Context, string) (bool, error) {
	w.asked++
	return w.hasNode, w.apiErr
}

func (w *world) NoteRegistered(context.Context, *membership.Member) error {
	w.w.Registered = true
	return nil
}

func (w *world) Dispose(context.Context, *membership.Member) (bool, error) {
	w.disposed, w.w.Leaving = true, true
	return true, nil
}

// pass sweeps as after a change, and then whenever the sweeper asks for it.
func (w *world) pass(t *testing.T, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		pause, _ := w.sweeper.sweep(t.Context())
		if pause == 0 {
			pause = d
		}
		time.Sleep(min(pause, time.Until(end)))
	}
}

func (w *world) vanish() { w.view.Connected, w.hasNode = nil, false }

func TestOnlyADisposableWorkerThatIsAwayAndHasNoNodeIsRemoved(t *testing.T) {
	document := func(n config.Node) func(*world) {
		n.Name = "w"
		return func(w *world) { w.file = &config.File{Cluster: w.file.Cluster, Nodes: []config.Node{n}} }
	}
	for name, differently := range map[string]func(*world){
		"":                         func(*world) {},
		"it is connected":          func(w *world) { w.view.Connected = map[string]bool{"w": true} },
		"it has a Node":            func(w *world) { w.hasNode = true },
		"the apiserver fails":      func(w *world) { w.apiErr = errors.New("boom") },
		"it is in another group":   func(w *world) { w.w.Group = "pets" },
		"it is in no group":        func(w *world) { w.w.Group = "" },
		"it is to be a controller": func(w *world) { w.w.Roles = []string{config.Controller, config.Worker} },
		"it is still in etcd":      func(w *world) { w.w.EtcdID = "1" },
		"another controller leads": func(w *world) { w.view.Leader = "b" },
		"the quorum is lost":       func(w *world) { w.view.Presence = nil },
		"its document moves it":    document(config.Node{Group: "pets"}),
		"its document exempts it":  document(config.Node{Settings: config.Settings{Disposable: new(false)}}),
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld()
			w.pass(t, time.Minute)
			w.vanish()
			differently(w)
			w.pass(t, time.Hour)
			if w.disposed != (name == "") {
				t.Errorf("if %q, it is removed: %t", name, w.disposed)
			}
		})
	}
}

func TestTheWaitBeginsAgainWithEachConnectionAndEachLeader(t *testing.T) {
	for name, interlude := range map[string]func(w *world, begins bool){
		"a connection": func(w *world, begins bool) { w.view.Connected = map[string]bool{"w": begins} },
		"another leader": func(w *world, begins bool) {
			w.view.Leader = map[bool]string{true: "b", false: "a"}[begins]
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld()
			w.pass(t, time.Minute)
			w.vanish()
			w.pass(t, patience-time.Second)
			interlude(w, true)
			w.pass(t, time.Second)
			interlude(w, false)
			if w.pass(t, patience-time.Second); w.disposed {
				t.Errorf("after %s, it is removed early", name)
			}
			if w.pass(t, 5*time.Second); !w.disposed {
				t.Errorf("after %s, it stays", name)
			}
		})
	}
}

func TestAWorkerThatNeverHadANodeGetsLonger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.hasNode = false
		w.pass(t, time.Hour)
		w.vanish()
		if w.pass(t, firstPatience-time.Second); w.disposed {
			t.Error("it is removed early")
		}
		if w.pass(t, 2*maxPause); !w.disposed {
			t.Error("it would hold up a rotation for ever")
		}
	})
}

func TestAGroupCanBeMarkedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.w.Group = "pets"
		w.pass(t, time.Minute)
		w.file = &config.File{}
		w.file.Cluster.Groups = map[string]config.Settings{"pets": {Disposable: new(true)}}
		w.view.Presence["a"] = membership.Presence{Quorate: true, Config: 2}
		w.pass(t, time.Minute)
		w.vanish()
		if w.pass(t, time.Minute); !w.disposed {
			t.Error("it stays")
		}
	})
}

func TestNothingIsAskedWhileAllWorkersAreThere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.pass(t, time.Hour)
		if pause, err := w.sweeper.sweep(t.Context()); w.asked != 1 || pause != 0 || err != nil {
			t.Errorf("it has asked %d times, and looks again in %s: %v", w.asked, pause, err)
		}
	})
}
