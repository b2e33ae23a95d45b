package platform

import (
	"context"
	"io/fs"
	"net/http"
	"sync/atomic"
)

// sources are those from which a provider has had its answer. Only a metadata service can change its mind while the
// machine runs, and only a volume can be taken away.
type sources struct {
	http atomic.Bool
	// volume is the label of one that was read.
	volume atomic.Pointer[string]
}

// observe returns the same machine, whose use is noted in s.
func (s *sources) observe(m Machine) Machine {
	client, volume := *m.HTTP, m.Volume
	client.Transport = notingTransport{client.Transport, &s.http}
	m.HTTP = &client
	m.Volume = func(ctx context.Context, label string, read func(fs.FS) error) error {
		err := volume(ctx, label, read)
		if err == nil {
			s.volume.Store(&label)
		}
		return err
	}
	return m
}

type notingTransport struct {
	next http.RoundTripper
	used *atomic.Bool
}

func (n notingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	n.used.Store(true)
	return n.next.RoundTrip(r)
}
