package logforward

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	otlplogs "go.opentelemetry.io/proto/otlp/logs/v1"
	"google.golang.org/protobuf/proto"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/graph"
	"github.com/keelson-os/keelson/base/graph/graphtest"
	"github.com/keelson-os/keelson/base/logs"
)

// A collector is a sink that can be away.
type collector struct {
	mu    sync.Mutex
	away  bool
	tries []time.Time
	got   []string
}

func (*collector) close() {}

func (c *collector) send(_ context.Context, _ string, entries []logs.Entry) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.tries = append(c.tries, time.Now())
	if c.away {
		return errors.New("it is away")
	}
	for _, e := range entries {
		c.got = append(c.got, e.Message)
	}
	return nil
}

func TestLinesWaitForACollectorThatIsAwayAndTheServiceOnlyWarns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, c, began := &logs.Store{}, &collector{away: true}, time.Now()
		store.Logger("etcd").Info("first")
		g := graphtest.Run(t, graph.Service{Name: Name, Run: func(ctx context.Context) error {
			runAll(ctx, []*forwarder{newForwarder(store, c, positions{})})
			return nil
		}})
		expectAfter := func(pause time.Duration, detail string) {
			t.Helper()
			time.Sleep(pause)
			if all, _ := g.Statuses(); all[0].State != graph.Running || all[0].Detail != detail {
				t.Errorf("it is %+v", all[0])
			}
		}
		expectAfter(70*time.Second, "it is away")
		c.mu.Lock()
		c.away = false
		c.mu.Unlock()
		expectAfter(30*time.Second, "")
		store.Logger("etcd").Info("second")
		expectAfter(time.Minute, "")

		c.mu.Lock()
		defer c.mu.Unlock()
		var seconds []float64
		for _, at := range c.tries {
			seconds = append(seconds, at.Sub(began).Seconds())
		}
		if got := fmt.Sprint(c.got, seconds); got != "[first second] [0 2 6 14 30 60 90 101]" {
			t.Errorf("the lines and the times of the tries are %s", got)
		}
	})
}

func entry() []logs.Entry {
	return []logs.Entry{{Time: time.Unix(1e9, 0), Level: slog.LevelWarn, Message: "two\nlines"}}
}

func TestSyslogOnAStreamHasOneLineWithItsLengthForEachEntry(t *testing.T) {
	near, far := net.Pipe()
	s := &syslog{node: "a", conn: near}
	go func() {
		defer s.close()
		if err := s.send(t.Context(), "etcd", entry()); err != nil {
			t.Error(err)
		}
	}()
	const message = `<28>1 2001-09-09T01:46:40.000000Z a etcd - - - two\nlines`
	if got, _ := io.ReadAll(far); string(got) != fmt.Sprint(len(message), " ", message) {
		t.Errorf("got %q", got)
	}
}

func TestOTLPSendsAgainOnlyWhatTheCollectorMayStillTake(t *testing.T) {
	for status, again := range map[int]bool{200: false, 400: false, 413: false, 401: true, 503: true} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			var data otlplogs.LogsData
			if err := proto.Unmarshal(body, &data); err != nil || r.Header.Get("Authorization") != "Bearer x" {
				t.Errorf("the request has %v: %v", r.Header, err)
			}
			record := data.GetResourceLogs()[0].GetScopeLogs()[0].GetLogRecords()[0]
			if record.GetSeverityNumber() != otlplogs.SeverityNumber_SEVERITY_NUMBER_WARN {
				t.Errorf("the record is %v", record)
			}
			w.WriteHeader(status)
		}))
		o := newOTLP(config.Logs{OTLP: server.URL, Authorization: "Bearer x"}, "a", nil)
		if err := o.send(t.Context(), "etcd", entry()); (err != nil) != again {
			t.Errorf("the status %d gives %v", status, err)
		}
		server.Close()
	}
}
