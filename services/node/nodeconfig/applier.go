package nodeconfig

import (
	"sync"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// A Report is how far a node has come.
type Report struct {
	// Revision is the last that proved good, and Trying the one on trial, or 0.
	Revision int64 `json:"revision"`
	Trying   int64 `json:"trying,omitempty"`
	// Undone is one that failed its trial, for the reason in Cause. It is not tried again.
	Undone int64  `json:"undone,omitempty"`
	Cause  string `json:"cause,omitempty"`
	// Settled is set by the controller that takes the report: Revision is what the node is to have.
	Settled bool `json:"settled,omitempty"`
}

type stored struct {
	Good   Assignment `json:"good"`
	Report Report     `json:"report"`
	// BootstrapConfig is kept on a cluster's first node until etcd holds it.
	BootstrapConfig *config.File `json:"founding,omitempty"`
}

var format = atomicfile.Format[stored]{Name: "keelson-settings", Version: 1}

// Bootstrap saves the settings of a cluster's first node.
func Bootstrap(name string, f *config.File) error {
	return format.Save(
		layout.Settings,
		stored{Good: Assign(f, 0, Recipient{Name: name, Controller: true}), BootstrapConfig: f},
	)
}

// Join saves the settings of a node that has just joined, with the network that it joined by. The cluster's gets a trial later.
func Join(a Assignment, network config.Network) error {
	a.Revision, a.Network.Network = 0, network
	return format.Save(layout.Settings, stored{Good: a})
}

// A Holder puts assignments in force.
type Holder struct {
	path    string
	publish func(current, good Assignment)

	mu      sync.Mutex
	saved   stored
	current Assignment
}

// Open publishes the last good assignment. Every node that has an identity has saved one.
func Open(path string, publish func(current, good Assignment)) (*Holder, error) {
	s, err := format.Load(path)
	if err != nil {
		return nil, err
	}
	if s.Report.Trying != 0 {
		s.Report = Report{
			Revision: s.Good.Revision,
			Undone:   s.Report.Trying,
			Cause:    "the node restarted before the change had proved good",
		}
	}
	publish(s.Good, s.Good)
	return &Holder{path: path, publish: publish, saved: s, current: s.Good}, nil
}

// Current returns what is in force, which may be on trial.
func (h *Holder) Current() Assignment {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.current
}

// Report says how far the node has come.
func (h *Holder) Report() Report {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.saved.Report
}

// BootstrapConfig returns the configuration to begin with, if etcd has none.
func (h *Holder) BootstrapConfig() *config.File {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.saved.BootstrapConfig
}

// change saves first, so that nothing is in force which a power cut could make the node forget.
func (h *Holder) change(edit func(s *stored) Assignment) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.saved
	a := edit(&s)
	if !same(s, h.saved) {
		if err := format.Save(h.path, s); err != nil {
			return err
		}
	}
	h.saved, h.current = s, a
	h.publish(a, s.Good)
	return nil
}

// Try puts an assignment in force until [Holder.Keep], [Holder.Undo] or the next boot.
func (h *Holder) Try(a Assignment) error {
	return h.change(func(s *stored) Assignment { s.Report.Trying = a.Revision; return a })
}

// Keep makes an assignment the good one.
func (h *Holder) Keep(a Assignment) error {
	return h.change(func(s *stored) Assignment {
		r := Report{Revision: a.Revision}
		if a.Revision == s.Good.Revision { // the cluster has gone back to it, and the cause is still of interest
			r.Undone, r.Cause = s.Report.Undone, s.Report.Cause
		}
		*s = stored{Good: a, Report: r}
		return a
	})
}

// Serve gives the node the control plane's settings, or takes them away. That follows its roles, and gets no trial.
func (h *Holder) Serve(c *ControlPlane) error {
	return h.change(func(s *stored) Assignment { s.Good.Kubernetes.ControlPlane = c; return s.Good })
}

// Undo goes back to the good assignment. It needs no disk, which says as much already.
func (h *Holder) Undo(cause string) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.saved.Report, h.current = Report{
		Revision: h.saved.Good.Revision,
		Undone:   h.saved.Report.Trying,
		Cause:    cause,
	}, h.saved.Good
	h.publish(h.current, h.current)
	return format.Save(h.path, h.saved)
}
