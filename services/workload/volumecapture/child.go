package volumecapture

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"filippo.io/age"

	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/process"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/storage/escrow"
	"github.com/keelson-os/keelson/storage/packs"
	"github.com/keelson-os/keelson/storage/snapshot"
)

const (
	// gcPercent keeps the heap near what is in use. That is mostly large buffers, so a collection costs little.
	gcPercent = 25
	// heapLimit is where the runtime begins to collect more often, and to give memory back at once.
	heapLimit = 80 << 20
	// resumeEarly is how long before the end of a pause the child stops copying, so that it still asks in time.
	resumeEarly = 20 * time.Millisecond
)

// Main is the main function of the child.
func Main() {
	debug.SetGCPercent(gcPercent)
	debug.SetMemoryLimit(heapLimit)
	// If the node runs out of memory, a backup is what it can best do without.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	process.Main(runChild, nil)
}

// A child is the capture process.
type child struct {
	link      *process.Link[ask, answer]
	log       *slog.Logger
	places    places
	keepFree  int64
	recipient *age.X25519Recipient
	request   capturelink.Request
	sender    *capturelink.Sender
}

func runChild(ctx context.Context, link *process.Link[ask, answer], first answer) error {
	recipient, err := escrow.Recipient(first.RecoveryKey)
	if err != nil {
		return fmt.Errorf("read the recovery key: %w", err)
	}
	socket, err := net.FileConn(os.NewFile(process.FirstFile, "frames"))
	if err != nil {
		return err
	}
	defer socket.Close()
	context.AfterFunc(ctx, func() { socket.Close() })
	request, err := capturelink.ReadRequest(socket)
	if err != nil {
		return err
	}
	c := child{
		link:      link,
		log:       logs.NewWriter(os.Stderr).Logger(""),
		places:    first.Places,
		keepFree:  first.KeepFree,
		recipient: recipient,
		request:   request,
		sender:    capturelink.NewSender(socket, request),
	}
	for {
		next, err := askParent(link, askGroup)
		if err != nil || len(next.Group) == 0 {
			return err
		}
		results := c.skip(next.Group)
		if results == nil {
			results = c.capture(ctx, next.Group)
		}
		if ctx.Err() != nil { // The results would blame the volumes.
			return ctx.Err()
		}
		for _, result := range results {
			if err := c.sender.Result(result); err != nil {
				return err
			}
		}
	}
}

func askParent(link *process.Link[ask, answer], what ask) (answer, error) {
	if err := link.Send(what); err != nil {
		return answer{}, err
	}
	return link.Receive()
}

// skip returns the results of a group whose pods need not or must not be paused, and nil for any other.
func (c child) skip(group []string) (results []capturelink.Result) {
	wanted, spared := false, false
	for _, v := range c.request.Volumes {
		if !slices.Contains(group, v.Name) {
			continue
		}
		wanted, spared = wanted || !v.Optional, spared || v.Spared
		result := capturelink.Result{Volume: v.Name, Skipped: v.Optional}
		if !v.Optional {
			result.Overran = true
			result.Error = "it shares a pod with a volume whose pause has reached its limit; " + errAllowMore.Error()
		}
		results = append(results, result)
	}
	if wanted && !spared {
		return nil
	}
	return results
}

// capture returns the results of a group's volumes, or none if PID 1 is going to form the group anew.
func (c child) capture(ctx context.Context, group []string) []capturelink.Result {
	var results []capturelink.Result
	var names []string
	var volumes []snapshot.Volume
	for _, v := range c.request.Volumes {
		if !slices.Contains(group, v.Name) {
			continue
		}
		opened, err := c.open(v)
		if err != nil {
			results = append(results, capturelink.Result{Volume: v.Name, Error: err.Error()})
			continue
		}
		defer opened.Writer.Close()
		names, volumes = append(names, v.Name), append(volumes, opened)
	}
	if len(volumes) == 0 {
		return results
	}
	report, stopReporting := c.reportProgress(names)
	pauser := &remotePauser{link: c.link}
	taken := snapshot.Take(ctx, volumes, pauser, report)
	stopReporting()
	if pauser.regroup {
		return nil
	}
	for i, r := range taken {
		if r.Blind != nil {
			c.log.Warn("a pause must look at all of a volume's files: "+r.Blind.Error(), "volume", names[i])
		}
		if r.Err != nil {
			results = append(results, capturelink.Result{Volume: names[i], Error: pauser.explain(r.Err).Error()})
			continue
		}
		results = append(results, capturelink.Result{
			Volume: names[i],
			Root:   r.Root,
			Packs:  r.Packs,
			Time:   r.Time,
			Files:  r.Files,
			Bytes:  r.Bytes,
			Paused: r.Paused,
		})
	}
	failed := slices.ContainsFunc(results, func(r capturelink.Result) bool { return r.Error != "" })
	for i := range results {
		results[i].Group, results[i].Overran = group[0], pauser.overran && failed
	}
	return results
}

// open returns a volume whose writer the caller must close.
func (c child) open(v capturelink.Volume) (snapshot.Volume, error) {
	dir, err := c.places.find(v)
	if err != nil {
		return snapshot.Volume{}, err
	}
	index := filepath.Join(c.places.indexesOf(v.Disk), v.Name)
	if err := os.MkdirAll(index, 0o700); err != nil {
		return snapshot.Volume{}, fmt.Errorf("make its index: %w", err)
	}
	writer, err := packs.OpenWriter(filepath.Join(index, "packs"), packs.Options{
		Destination: c.request.Destination,
		Recipient:   c.recipient,
		Sink:        sink{sender: c.sender, volume: v.Name},
		Usable:      usable(v, time.Now()),
		Uploads:     c.request.Window,
	})
	if err != nil {
		return snapshot.Volume{}, err
	}
	return snapshot.Volume{
		Dir:       dir,
		StateDir:  filepath.Join(index, "files"),
		Throwaway: c.request.Destination == "",
		Writer:    writer,
		KeepFree:  c.keepFree,
	}, nil
}

// usable returns the test of whether a volume's earlier pack may be used again. It sorts the volume's stored packs.
func usable(v capturelink.Volume, now time.Time) func(packs.Info, time.Time) bool {
	compare := func(a, b [sha256.Size]byte) int { return bytes.Compare(a[:], b[:]) }
	slices.SortFunc(v.Stored, compare)
	return func(pack packs.Info, written time.Time) bool {
		// One from the future was written by a wrong clock, and may be of any age.
		if v.MaxAge > 0 && (now.Sub(written) > v.MaxAge || written.After(now)) {
			return false
		}
		_, stored := slices.BinarySearchFunc(v.Stored, pack.Sum, compare)
		return stored || !v.Listed
	}
}

// A sink sends one volume's packs to the controller.
type sink struct {
	sender *capturelink.Sender
	volume string
}

func (s sink) Put(ctx context.Context, pack []byte) error { return s.sender.Pack(ctx, s.volume, pack) }

// reportProgress returns a function that passes progress on, and never waits, since it is called during a pause.
func (c child) reportProgress(names []string) (report func(snapshot.Progress), stop func()) {
	pending, stopped := make(chan snapshot.Progress, len(names)), make(chan struct{})
	go func() {
		defer close(stopped)
		for p := range pending {
			// If this fails, so does the next pack or result.
			_ = c.sender.Progress(capturelink.Progress{Volume: names[p.Volume], Files: p.Files, Bytes: p.Bytes})
		}
	}()
	report = func(p snapshot.Progress) {
		select {
		case pending <- p:
		default:
		}
	}
	return report, func() {
		close(pending)
		<-stopped
	}
}

// A remotePauser has PID 1 pause the pods of one group.
type remotePauser struct {
	link *process.Link[ask, answer]
	// regroup says that PID 1 has given the group up.
	regroup bool
	// failure is why the last pause did not hold.
	failure error
	// overran says that any pause has reached its limit, and advised that failure says what to do about it.
	overran, advised bool
}

// Pause need not heed its context: PID 1 answers within the pause's limit.
func (p *remotePauser) Pause(context.Context) (snapshot.Paused, error) {
	if p.regroup {
		return snapshot.Paused{}, p.failure
	}
	a, err := p.ask(askPause)
	if err != nil {
		return snapshot.Paused{}, err
	}
	deadline := time.Now().Add(a.Left - resumeEarly)
	resume := func() error {
		overran := time.Now().After(deadline)
		_, err := p.ask(askResume)
		if err == nil && overran {
			p.failure, p.overran, p.advised = errAllowMore, true, true
		}
		return err
	}
	return snapshot.Paused{PIDs: a.PIDs, Deadline: deadline, Resume: resume}, nil
}

func (p *remotePauser) ask(what ask) (answer, error) {
	a, err := askParent(p.link, what)
	if err == nil && a.Error != "" {
		err = errors.New(a.Error)
	}
	p.regroup, p.failure = a.Regroup, err
	p.overran, p.advised = p.overran || a.Overran, a.Overran
	return a, err
}

// explain adds to a volume's error what PID 1 has said of the pause, which tells what to do.
func (p *remotePauser) explain(err error) error {
	if p.failure != nil && !errors.Is(err, p.failure) {
		err = fmt.Errorf("%w; %w", err, p.failure)
	}
	if p.overran && !p.advised {
		err = fmt.Errorf("%w; an earlier pause reached its limit; %w", err, errAllowMore)
	}
	return err
}
