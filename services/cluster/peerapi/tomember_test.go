package peerapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/capturelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/storage/packs"
)

// A worker is a member that the controller has heard from, and that listens on the controller's port.
type worker struct {
	*Server
	listener net.Listener
}

func (c controller) addWorker(t *testing.T, name, address string) worker {
	c.Port = c.address.Port()
	at := netip.MustParseAddr(address)
	n := must(joinAs(t.Context(), c.address, c.token(t, 1).Text(), name, at))
	must(c.call(t, n, request{Call: callFollow}))
	s := &Server{Node: n, Backend: func() Backend { return Backend{} }, Capture: sendTwoPacks}
	listener := must(s.Listen(t.Context(), netip.AddrPortFrom(at, c.Port).String()))
	t.Cleanup(func() { listener.Close() })
	return worker{s, listener}
}

func (w worker) serve(t *testing.T) {
	var serving sync.WaitGroup
	serving.Go(func() { w.Serve(t.Context(), w.listener) })
	t.Cleanup(serving.Wait)
}

func sendTwoPacks(ctx context.Context, conn io.ReadWriter) error {
	r, err := capturelink.ReadRequest(conn)
	if err != nil {
		return err
	}
	sender := capturelink.NewSender(conn, r)
	for range 2 {
		if err := sender.Pack(ctx, "data", make([]byte, packs.MaxSize)); err != nil {
			return err
		}
	}
	return sender.Result(capturelink.Result{Volume: "data", Root: []byte("root")})
}

// A tally is a receiver that takes a while for each pack.
type tally struct {
	delay          time.Duration
	bytes, results int
}

func (r *tally) Pack(_ context.Context, _ string, pack []byte) error {
	time.Sleep(r.delay)
	r.bytes, r.delay = r.bytes+len(pack), 0
	return nil
}

func (*tally) Progress(capturelink.Progress) {}

func (r *tally) Result(capturelink.Result) error {
	r.results++
	return nil
}

func oneVolume() capturelink.Request {
	return capturelink.Request{Volumes: []capturelink.Volume{{Name: "data"}}}
}

func TestOnlyAControllerHasAMemberCaptureOrKeepACopy(t *testing.T) {
	c := startController(t)
	w := c.addWorker(t, "worker", "127.0.0.2")
	w.serve(t)
	// The bucket takes longer than a dead peer gets.
	got := &tally{delay: 3500 * time.Millisecond}
	if err := c.Node.Capture(t.Context(), "worker", oneVolume(), got); err != nil {
		t.Fatal(err)
	}
	if got.bytes != 2*packs.MaxSize || got.results != 1 {
		t.Errorf("it got %+v", got)
	}
	for _, member := range []string{"worker", "controller"} {
		fails(t, w.Node.Capture(t.Context(), member, oneVolume(), got), "is not a controller")
		fails(t, w.SendCopy(t.Context(), member, CopyOffer{}, nil), "is not a controller")
	}
	fails(t, c.Node.Capture(t.Context(), "nobody", oneVolume(), got), "it is not a member")
}

func TestACaptureEndsWhenItsControllerIsNoLongerOne(t *testing.T) {
	c := startController(t)
	w := c.addWorker(t, "worker", "127.0.0.2")
	w.Capture = func(ctx context.Context, _ io.ReadWriter) error {
		v := w.MemberCache.View()
		former := *v.Members["controller"]
		former.EtcdID, former.Voter = "", false
		update := membership.Update{Base: v.Revision, Revision: v.Revision + 1, Members: []*membership.Member{&former}}
		if err := w.MemberCache.Apply(update); err != nil {
			t.Error(err)
			return err
		}
		<-ctx.Done()
		return ctx.Err()
	}
	w.serve(t)
	if c.Node.Capture(t.Context(), "worker", oneVolume(), &tally{}) == nil {
		t.Error("it succeeded")
	}
}

func TestANodeOfTheFirstReleaseIsToldFromOneThatFails(t *testing.T) {
	c := startController(t)
	w := c.addWorker(t, "old", "127.0.0.2")
	go func() {
		accepted, err := w.listener.Accept()
		if err != nil {
			return
		}
		old := tls.Server(accepted, &tls.Config{Certificates: []tls.Certificate{w.key.TLS()}})
		defer old.Close()
		_, _ = receive[request](newConn(old, maxRequest, 1))
		_, _ = io.WriteString(old, `{"error":"there is no call \"capture\""}`+"\n")
	}()
	if err := c.Node.Capture(t.Context(), "old", oneVolume(), &tally{}); !errors.Is(err, ErrOldRelease) {
		t.Errorf("it gave %v", err)
	}
	w = c.addWorker(t, "new", "127.0.0.3")
	w.Capture = func(context.Context, io.ReadWriter) error { return errors.New("out of \x1b[2J luck") }
	w.serve(t)
	fails(t, c.Node.Capture(t.Context(), "new", oneVolume(), &tally{}), `volumes of new: out of \x1b[2J luck`)
}

// A namedKeeper does what the name of an offer says.
type namedKeeper struct{ kept chan []byte }

func (namedKeeper) Wants(offer CopyOffer) (bool, error) {
	if offer.Name == "full" {
		return false, errors.New("there is no room")
	}
	return offer.Name != "known", nil
}

func (k namedKeeper) Keep(offer CopyOffer, backup io.Reader, _ *pki.CA) error {
	if offer.Name == "bad" {
		return errors.New("it is no backup")
	}
	file, err := io.ReadAll(backup)
	k.kept <- file
	return err
}

func TestACopyIsSentOnlyIfItIsWanted(t *testing.T) {
	c := startController(t)
	w, keeper := c.addWorker(t, "worker", "127.0.0.2"), namedKeeper{make(chan []byte, 1)}
	w.Copies = keeper
	w.serve(t)
	file := strings.Repeat("backup\n", 2<<20)
	send := func(name string, content io.Reader) error {
		return c.SendCopy(t.Context(), "worker", CopyOffer{Name: name, Size: int64(len(file))}, content)
	}
	if err := send("known", nil); err != nil {
		t.Error(err)
	}
	fails(t, send("full", nil), "there is no room")
	fails(t, send("bad", strings.NewReader(file)), "it is no backup")
	if err := send("new", strings.NewReader(file)); err != nil || !bytes.Equal(<-keeper.kept, []byte(file)) {
		t.Errorf("the copy has not arrived whole: %v", err)
	}
}
