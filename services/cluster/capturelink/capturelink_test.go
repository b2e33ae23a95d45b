package capturelink

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/keelson-os/keelson/storage/packs"
)

// A recorder is a receiver that keeps all that it gets.
type recorder struct {
	// store, if set, is called for each pack.
	store func(context.Context) error

	mu      sync.Mutex
	sums    map[[sha256.Size]byte]string
	results []Result
}

func (r *recorder) Pack(ctx context.Context, volume string, pack []byte) error {
	if r.store != nil {
		if err := r.store(ctx); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sums == nil {
		r.sums = map[[sha256.Size]byte]string{}
	}
	r.sums[sha256.Sum256(pack)] = volume
	return nil
}

func (*recorder) Progress(Progress) {}

func (r *recorder) Result(result Result) error {
	r.results = append(r.results, result)
	return nil
}

// capture makes a call, whose node does work.
func capture(t *testing.T, r Request, to Receiver, work func(Request, *Sender) error) error {
	controller, node := net.Pipe()
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		defer node.Close()
		got, err := ReadRequest(node)
		if err == nil {
			err = work(got, NewSender(node, got))
		}
		_ = SendEnd(node, err) // The controller may have hung up.
	})
	return Call(t.Context(), controller, r, to)
}

func oneVolume() Request { return Request{Volumes: []Volume{{Name: "a"}}} }

func TestLongListsAndLargePacksArriveAsTheyWereSent(t *testing.T) {
	stored := make([][sha256.Size]byte, 5000)
	want := Result{Volume: "a", Root: []byte("root"), Time: time.Unix(5, 0).UTC(), Files: 1, Bytes: 2, Paused: 3}
	for i := range stored {
		rand.Read(stored[i][:])
		want.Packs = append(want.Packs, packs.Info{Serial: ^uint64(i), Sum: stored[i], Size: int64(i + 1)})
	}
	request := Request{Destination: "bucket", RecoveryKey: []byte("key"), Window: 2, Volumes: []Volume{
		{Name: "a", Disk: "fast", MaxPause: time.Second, Listed: true, Stored: stored, MaxAge: time.Hour},
		{Name: "b"},
	}}
	pack, got := make([]byte, packs.MaxSize), &recorder{}
	rand.Read(pack)
	err := capture(t, request, got, func(r Request, s *Sender) error {
		if !reflect.DeepEqual(r, request) {
			t.Error("the node got another request")
		}
		for _, size := range []int{1, len(pack), 100} {
			if err := s.Pack(t.Context(), "a", pack[:size]); err != nil {
				return err
			}
		}
		if err := s.Result(want); err != nil {
			return err
		}
		return s.Result(Result{Volume: "b", Error: "open " + strings.Repeat("ä\n/", 50000) + ": it is gone"})
	})
	if err != nil {
		t.Fatal(err)
	}
	if len(got.sums) != 3 || got.sums[sha256.Sum256(pack)] != "a" || !reflect.DeepEqual(got.results[0], want) {
		t.Errorf("%d packs came, and a result with %d", len(got.sums), len(got.results[0].Packs))
	}
	if text := got.results[1].Error; len(text) > maxError || !strings.HasSuffix(text, "it is gone") {
		t.Errorf("the error is %q", text)
	}
}

func TestAPackIsAcknowledgedOnceItIsStoredAndNoMoreComeThanFit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request := oneVolume()
		request.Window = 2
		slow := &recorder{store: func(context.Context) error {
			time.Sleep(time.Hour)
			return nil
		}}
		began := time.Now()
		err := capture(t, request, slow, func(_ Request, s *Sender) error {
			var sending sync.WaitGroup
			for i := range byte(6) {
				sending.Go(func() {
					if err := s.Pack(t.Context(), "a", []byte{i}); err != nil || time.Since(began) < time.Hour {
						t.Errorf("after %s: %v", time.Since(began), err)
					}
				})
			}
			sending.Wait()
			return s.Result(Result{Volume: "a", Root: []byte("root")})
		})
		if took := time.Since(began); err != nil || took != 3*time.Hour || len(slow.sums) != 6 {
			t.Errorf("%d packs took %s: %v", len(slow.sums), took, err)
		}
	})
}

func TestAPackThatIsNotStoredFailsBothSides(t *testing.T) {
	errBucket := errors.New("the bucket is full")
	for want, store := range map[string]func(context.Context) error{
		errBucket.Error(): func(context.Context) error { return errBucket },
		"panic: a fault":  func(context.Context) error { panic("a fault") },
	} {
		err := capture(t, oneVolume(), &recorder{store: store}, func(_ Request, s *Sender) error {
			err := s.Pack(t.Context(), "a", []byte("pack"))
			if err == nil {
				t.Error("the node takes the pack for stored")
			}
			return err
		})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// A script is a connection to a node that says what it will.
type script struct{ io.Reader }

func (script) Write(p []byte) (int, error) { return len(p), nil }
func (script) Close() error                { return nil }

// frames takes each frame as its kind and then its payload.
func frames(all ...string) []byte {
	var out bytes.Buffer
	w := frameWriter{out: &out}
	for _, f := range all {
		if err := w.write(f[0], []byte(f[1:])); err != nil {
			panic(err)
		}
	}
	return out.Bytes()
}

const (
	packOfTwo  = `p{"volume":"a","size":2}`
	goodResult = `o{"volume":"a","root":"AA=="}`
)

func TestWhatANodeMayNotSendIsRefused(t *testing.T) {
	stuck := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for _, test := range []struct {
		want string
		sent []byte
	}{
		{"not wanted", frames(`p{"volume":"other","size":2}`)},
		{"not wanted", frames(`o{"volume":"other","root":"AA=="}`)},
		{"not wanted", frames(goodResult, goodResult)},
		{"not wanted", frames(goodResult, packOfTwo)},
		{"a pack of 9000000 bytes", frames(`p{"volume":"a","size":9000000}`)},
		{"a pack of -1 bytes", frames(`p{"volume":"a","size":-1}`)},
		{"longer than it said", frames(packOfTwo, "dabc")},
		{"more packs at once", frames(packOfTwo, "dab", packOfTwo)},
		{"out of place", frames(packOfTwo, "da", goodResult)},
		{"out of place", frames("dab")},
		{"malformed", frames("uabc")},
		{"a pack of 0 bytes", frames("u" + strings.Repeat("\x00", infoSize))},
		{"malformed", frames(`o{"volume":"a"}`)},
		{"malformed", frames(`o{"volume":"a","root":"AA==","bytes":-1}`)},
		{"malformed", frames("g[")},
		{"left out the volume a", frames("e{}")},
		{"hung up", frames(goodResult)},
		{"too long", []byte("d\xff\xff\xff\xff")},
		{`\x1b[2J`, frames(packOfTwo, "da", `e{"error":"\u001b[2J"}`)},
	} {
		err := Call(t.Context(), script{bytes.NewReader(test.sent)}, oneVolume(), &recorder{store: stuck})
		if err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%q: want %q, got %v", test.sent, test.want, err)
		}
	}
}

func TestAnEndlessListOfPacksIsRefused(t *testing.T) {
	const each = maxPayload / infoSize
	frame := frames("u" + strings.Repeat(string(appendInfo(nil, packs.Info{Size: 1})), each))
	var sent []io.Reader
	for range MaxPacks/each + 1 {
		sent = append(sent, bytes.NewReader(frame))
	}
	err := Call(t.Context(), script{io.MultiReader(sent...)}, oneVolume(), &recorder{})
	if err == nil || !strings.Contains(err.Error(), "has more than") {
		t.Errorf("got %v", err)
	}
}

func FuzzACallSucceedsOnlyWithAResult(f *testing.F) {
	f.Add(frames(packOfTwo, "dab", `g{"volume":"a"}`, goodResult, "e{}"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		got := &recorder{}
		if Call(t.Context(), script{bytes.NewReader(sent)}, oneVolume(), got) == nil && len(got.results) != 1 {
			t.Errorf("the results are %+v", got.results)
		}
	})
}

func TestTheEndCanFollowASenderThatDiedAnywhere(t *testing.T) {
	whole := frames(packOfTwo, "da", "db", goodResult)
	for cut := range whole {
		var passed bytes.Buffer
		if err := Relay(&passed, bytes.NewReader(whole[:cut])); err != nil {
			t.Fatal(err)
		}
		if err := SendEnd(&passed, errors.New("it was killed")); err != nil {
			t.Fatal(err)
		}
		err := Call(t.Context(), script{&passed}, oneVolume(), &recorder{})
		if err == nil || err.Error() != "it was killed" {
			t.Errorf("cut at %d: %v", cut, err)
		}
	}
}

func TestAMistypedPauseIsAnError(t *testing.T) {
	if limit, err := ParsePause(" 1m30s\n"); limit != 90*time.Second || err != nil {
		t.Errorf("it is %s: %v", limit, err)
	}
	for _, text := range []string{"", "30", "0", "-5s", "2h", "1ms", "long"} {
		if _, err := ParsePause(text); err == nil {
			t.Errorf("it took %q", text)
		}
	}
}
