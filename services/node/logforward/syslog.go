package logforward

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"time"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/printable"
)

// syslog is a sink that speaks RFC 5424. On a stream, each message has its length before it, as in RFC 6587.
type syslog struct {
	url, node string
	trust     *tls.Config
	conn      net.Conn
}

func newSyslog(c config.Logs, node string, trust *tls.Config) *syslog {
	return &syslog{url: c.Syslog, node: node, trust: trust}
}

func (s *syslog) close() {
	if s.conn != nil {
		s.conn.Close()
		s.conn = nil
	}
}

func (s *syslog) dial(ctx context.Context) (net.Conn, error) {
	u, err := url.Parse(s.url)
	if err != nil {
		return nil, err
	}
	if u.Scheme == "tls" {
		return (&tls.Dialer{Config: s.trust}).DialContext(ctx, "tcp", u.Host)
	}
	return new(net.Dialer).DialContext(ctx, u.Scheme, u.Host)
}

// send drops the connection after a failure, so that the next call makes a new one.
func (s *syslog) send(ctx context.Context, log string, entries []logs.Entry) error {
	if err := s.write(ctx, log, entries); err != nil {
		s.close()
		return fmt.Errorf("logs do not reach %s: %w", s.url, err)
	}
	return nil
}

func (s *syslog) write(ctx context.Context, log string, entries []logs.Entry) error {
	if s.conn == nil {
		conn, err := s.dial(ctx)
		if err != nil {
			return err
		}
		s.conn = conn
	}
	if err := s.conn.SetWriteDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, isUDP := s.conn.(*net.UDPConn)
	for _, e := range entries {
		message := s.format(log, e)
		if !isUDP {
			message = fmt.Appendf(nil, "%d %s", len(message), message)
		}
		if _, err := s.conn.Write(message); err != nil {
			return err
		}
	}
	return nil
}

func (s *syslog) format(log string, e logs.Entry) []byte {
	const daemonFacility = 3 << 3
	priority := daemonFacility | syslogSeverity(e.Level)
	when := e.Time.UTC().Format("2006-01-02T15:04:05.000000Z")
	return fmt.Appendf(nil, "<%d>1 %s %s %s - - - %s", priority, when, s.node, log, printable.Line(e.Message))
}

func syslogSeverity(level slog.Level) int {
	switch {
	case level >= slog.LevelError:
		return 3
	case level >= slog.LevelWarn:
		return 4
	case level >= slog.LevelInfo:
		return 6
	default:
		return 7
	}
}
