package bucket

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

const content = "0123456789"

func serveContent(w http.ResponseWriter, r *http.Request) {
	http.ServeContent(w, r, "", time.Unix(1e9, 0), strings.NewReader(content))
}

func TestARangeIsReadAsFromAFile(t *testing.T) {
	remote, local := serve(t, "", serveContent).ReaderAt(t.Context(), "x"), strings.NewReader(content)
	for offset := range int64(len(content) + 2) {
		for size := 1; size < len(content)+2; size++ {
			got, want := make([]byte, size), make([]byte, size)
			n, err := remote.ReadAt(got, offset)
			wantN, wantErr := local.ReadAt(want, offset)
			if n != wantN || !errors.Is(err, wantErr) || !bytes.Equal(got, want) {
				t.Errorf("%d bytes at %d are %q: %v", size, offset, got[:n], err)
			}
		}
	}
}

func TestAReplyThatBreaksOffIsAskedForAgainAndIsNotTheEnd(t *testing.T) {
	var failures atomic.Int32
	r := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
		if failures.Add(-1) < 0 {
			serveContent(w, r)
			return
		}
		w.Header().Set("Last-Modified", time.Unix(1e9, 0).UTC().Format(http.TimeFormat))
		w.Header().Set("Content-Length", "10")
		fmt.Fprintln(w, "01")
	}).ReaderAt(t.Context(), "x")
	got := make([]byte, len(content))
	failures.Store(attempts - 1)
	if _, err := r.ReadAt(got, 0); err != nil || string(got) != content {
		t.Errorf("got %q: %v", got, err)
	}
	failures.Store(attempts)
	if _, err := r.ReadAt(got, 0); !errors.Is(err, errBrokeOff) || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

func TestAServiceThatHangsUpHasNotSaidThatTheObjectEnds(t *testing.T) {
	b := serve(t, "", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	if _, err := b.ReaderAt(t.Context(), "x").ReadAt(make([]byte, 2), 0); err == nil || errors.Is(err, io.EOF) {
		t.Errorf("got %v", err)
	}
}

func TestAServiceThatIgnoresRangesIsNotBelieved(t *testing.T) {
	b := serve(t, "", func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Range")
		serveContent(w, r)
	})
	if n, err := b.ReaderAt(t.Context(), "x").ReadAt(make([]byte, 2), 3); n != 0 || err == nil {
		t.Errorf("it read %d bytes: %v", n, err)
	}
}

func TestWritesShareAConnectionAndCarryTheirHashes(t *testing.T) {
	sum := sha256.Sum256([]byte(content))
	callers := make(chan string, 3)
	b := serve(t, "lab", func(_ http.ResponseWriter, r *http.Request) {
		callers <- r.RemoteAddr
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path != "/store/lab/a/b" || string(body) != content || r.Header.Get("Content-MD5") == "" ||
			r.Header.Get("X-Amz-Content-Sha256") != fmt.Sprintf("%x", sum) {
			t.Errorf("%s got %q, with %v", r.URL.Path, body, r.Header)
		}
	})
	write := func() string {
		if err := b.Write(t.Context(), "a/b", []byte(content), sum); err != nil {
			t.Fatal(err)
		}
		return <-callers
	}
	first, second := write(), write()
	b.Close()
	if third := write(); first != second || third == first {
		t.Errorf("the calls came from %s, %s and %s", first, second, third)
	}
}

func TestAListingThatIsCancelledEndsWithAnError(t *testing.T) {
	b := serve(t, "", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "<ListBucketResult><Contents><Key>a</Key></Contents><IsTruncated>true</IsTruncated>"+
			"<NextContinuationToken>a</NextContinuationToken></ListBucketResult>")
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var last error
	for _, err := range b.Objects(ctx, "") {
		last = err
		cancel()
	}
	if !errors.Is(last, context.Canceled) {
		t.Errorf("it ended with %v", last)
	}
}

func TestAConnectionFailsOnlyOnceItHasStalled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		conn, began := impatientConn{near}, time.Now()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		go func() {
			for range 3 {
				time.Sleep(patience / 2)
				_, _ = conn.Write([]byte("slow"))
			}
		}()
		_, err := conn.Read(make([]byte, 1))
		if !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(began) != 5*patience/2 {
			t.Errorf("after %v: %v", time.Since(began), err)
		}
	})
}
