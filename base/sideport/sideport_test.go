package sideport

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"

	"github.com/keelson-os/keelson/base/graph/graphtest"
)

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func TestAPortThatIsTakenIsServedOnceItIsFree(t *testing.T) {
	holder, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "own"}))
	ctx, stop := context.WithCancel(t.Context())
	log, ended := make(lines, 10), make(chan struct{})
	go func() {
		defer close(ended)
		Serve(ctx, holder.Addr().(*net.TCPAddr).Port, Metrics(registry), slog.New(slog.NewTextHandler(log, nil)))
	}()
	if line := <-log; !strings.Contains(line, "address already in use") {
		t.Errorf("it has logged %q", line)
	}
	holder.Close()

	scrape := func() error {
		request, _ := http.NewRequestWithContext(t.Context(), "", "http://"+holder.Addr().String()+"/metrics", nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); !bytes.Contains(text, []byte("\nown 0\n")) {
			t.Errorf("the metrics are %q", text)
		}
		return nil
	}
	graphtest.Eventually(t, time.Minute, scrape)
	stop()
	<-ended
	again, err := new(net.ListenConfig).Listen(t.Context(), "tcp", holder.Addr().String())
	if err != nil {
		t.Fatalf("the port has not been given up: %v", err)
	}
	again.Close()
}

func TestScrapesThatOverlapAreAllServedFromOneGathering(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var gatherings atomic.Int32
		handler := Metrics(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
			gatherings.Add(1)
			time.Sleep(time.Second)
			return nil, nil
		}))
		var scrapes sync.WaitGroup
		for range maxConnections {
			scrapes.Go(func() {
				answer := httptest.NewRecorder()
				handler.ServeHTTP(answer, httptest.NewRequestWithContext(t.Context(), "", "/metrics", nil))
				if answer.Code != http.StatusOK {
					t.Errorf("the answer is %d", answer.Code)
				}
			})
		}
		scrapes.Wait()
		if gatherings.Load() != 1 {
			t.Errorf("it has gathered %d times", gatherings.Load())
		}
	})
}

func TestAFailureThatLastsIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Hour)
		defer stop()
		log, tries := make(lines, 1000), 0
		Keep(ctx, 1, slog.New(slog.NewTextHandler(log, nil)), func(string) error {
			tries++
			return errors.New("taken")
		})
		if len(log) != 1 || tries < 300 || tries > 400 {
			t.Errorf("in an hour it has tried %d times, and logged %d lines", tries, len(log))
		}
	})
}
