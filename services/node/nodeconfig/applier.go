package nodeconfig

import (
	"errors"
	"sync"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/base/layout"
)

// A Report says how far a node has come with the revisions of the configuration.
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

// stored is the content of the node's settings file.
type stored struct {
	Good   Assignment `json:"good"`
	Report Report     `json:"report"`
	// BootstrapConfig is kept on a cluster's first node until etcd holds it.
	BootstrapConfig *config.File `json:"founding,omitempty"`
}

var format = atomicfile.Format[stored]{Name: "keelson-settings", Version: 1}

// Bootstrap saves the settings of a cluster's first node.
func Bootstrap(name string, f *config.File) error {
	a := Assign(f, 0, Recipient{Name: name, Controller: true})
	return format.Save(layout.Settings, stored{Good: a, BootstrapConfig: f})
}

// Join saves the settings of a node that has just joined. They keep the network settings that it joined with; those in
// the cluster's configuration get a trial later.
func Join(a Assignment, network config.Network) error { return JoinAt(layout.Settings, a, network) }

// JoinAt is [Join] with the path of the settings.
func JoinAt(path string, a Assignment, network config.Network) error {
	a.Revision = 0
	a.Network.Network = network
	return format.Save(path, stored{Good: a})
}

// Applier puts assignments in force on the node: on trial, or for good.
type Applier struct {
	path    string
	publish func(current, good Assignment)

	mu      sync.Mutex
	saved   stored
	current Assignment
}

// Open loads the settings, and publishes the last good assignment. Every node that has an identity has saved one.
func Open(path string, publish func(current, good Assignment)) (*Applier, error) {
	s, err := format.Load(path)
	if errors.Is(err, atomicfile.ErrDamaged) {
		return nil, reason.SettingsDamaged.Wrap(err)
	}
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
	return &Applier{path: path, publish: publish, saved: s, current: s.Good}, nil
}

// Current returns what is in force, which may be on trial.
func (p *Applier) Current() Assignment {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.current
}

// Report says how far the node has come.
func (p *Applier) Report() Report {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.saved.Report
}

// BootstrapConfig returns the configuration to begin with, if etcd has none.
func (p *Applier) BootstrapConfig() *config.File {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.saved.BootstrapConfig
}

// commit saves first, so that nothing is in force which a power cut could make the node forget. The caller holds mu.
func (p *Applier) commit(s stored, current Assignment) error {
	if !same(s, p.saved) {
		if err := format.Save(p.path, s); err != nil {
			return err
		}
	}
	p.saved = s
	p.current = current
	p.publish(current, s.Good)
	return nil
}

// Try puts an assignment in force until it is kept or undone, or until the next boot.
func (p *Applier) Try(a Assignment) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.saved
	s.Report.Trying = a.Revision
	return p.commit(s, a)
}

// Keep puts an assignment in force for good.
func (p *Applier) Keep(a Assignment) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	report := Report{Revision: a.Revision}
	if a.Revision == p.saved.Good.Revision { // the cluster has gone back to it, and the cause is still of interest
		report.Undone = p.saved.Report.Undone
		report.Cause = p.saved.Report.Cause
	}
	return p.commit(stored{Good: a, Report: report}, a)
}

// SetControlPlane gives the node the control plane's settings, or with nil takes them away. That follows the node's
// roles, and gets no trial.
func (p *Applier) SetControlPlane(c *ControlPlane) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.saved
	s.Good.Kubernetes.ControlPlane = c
	return p.commit(s, s.Good)
}

// Undo goes back to the good assignment. It does so even if saving the cause fails, since the next boot would go back
// too.
func (p *Applier) Undo(cause string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saved.Report = Report{Revision: p.saved.Good.Revision, Undone: p.saved.Report.Trying, Cause: cause}
	p.current = p.saved.Good
	p.publish(p.current, p.current)
	return format.Save(p.path, p.saved)
}
