package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/keelson-os/keelson/api/client"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/ui"
)

// CopyFile writes one of a node's files to out.
func CopyFile(ctx context.Context, out io.Writer, s *conn.Session, path string) error {
	stream, err := s.Host().ReadFile(ctx, &nodev1.ReadFileRequest{Path: path})
	if err != nil {
		return err
	}
	return conn.CopyChunks(out, stream)
}

// CopyMetrics writes a node's metrics to out, in Prometheus's text format.
func CopyMetrics(ctx context.Context, out io.Writer, s *conn.Session) error {
	stream, err := s.Host().Metrics(ctx, &nodev1.MetricsRequest{})
	if err != nil {
		return err
	}
	return conn.CopyChunks(out, stream)
}

const scrapeJobHead = `scrape_configs:
  - job_name: keelson
    scheme: https
    authorization:
      credentials_file: keelson-token # holds the configuration's metrics.token
    tls_config:
      server_name: %s
      ca_file: keelson-ca.pem # from "keelson metrics authority"
    static_configs:
`

// ScrapeJob returns Prometheus's configuration for scraping each member that has an address.
func ScrapeJob(members []*nodev1.Member) string {
	var text strings.Builder
	fmt.Fprintf(&text, scrapeJobHead, client.ServerName)
	for _, m := range members {
		if m.GetAddress() != "" {
			const target = "      - {targets: [\"%s:%d\"], labels: {instance: %q}}\n"
			fmt.Fprintf(&text, target, m.GetAddress(), layout.MetricsPort, m.GetName())
		}
	}
	return text.String()
}

// CopyProfile writes a pprof profile of one of a node's processes to out.
func CopyProfile(ctx context.Context, out io.Writer, s *conn.Session, request *nodev1.ProfileRequest) error {
	stream, err := s.Profile(ctx, request)
	if err != nil {
		return err
	}
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := out.Write(part.GetChunk()); err != nil {
			return err
		}
	}
}

// Capture writes a node's packets to a new pcap file, or for "-" to standard output. The file is made only once the
// node has accepted the request. The end of ctx is no error, since that is how a user ends a capture.
func Capture(ctx context.Context, s *conn.Session, u ui.UI, path string, request *nodev1.CaptureRequest) error {
	stream, err := s.Host().Capture(ctx, request)
	if err != nil {
		return err
	}
	header, err := stream.Recv()
	if err != nil {
		return err
	}
	out, err := outfile.Create(path)
	if err != nil {
		return err
	}
	u.Progress(s.Node.Name + ": capturing")
	if _, err := out.Write(header.GetData()); err != nil {
		return errors.Join(err, out.Close())
	}
	if err := conn.CopyChunks(out, stream); err != nil && ctx.Err() == nil {
		return errors.Join(err, out.Close())
	}
	return out.Close()
}
