package logforward

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"time"

	"github.com/keelson-os/keelson/base/logs"
	"github.com/keelson-os/keelson/base/printable"
)

// syslog speaks RFC 5424. On a stream each message has its length before it, as in RFC 6587.
type syslog struct {
	url, node string
	trust     *tls.Config
	conn      net.Conn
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
	} else if u.Scheme == "tls" {
		return (&tls.Dialer{Config: s.trust}).DialContext(ctx, "tcp", u.Host)
	}
	return new(net.Dialer).DialContext(ctx, u.Scheme, u.Host)
}

func (s *syslog) send(ctx context.Context, log string, entries []logs.Entry) (err error) {
	if s.conn == nil {
		s.conn, err = s.dial(ctx)
	}
	if err == nil {
		err = s.conn.SetWriteDeadline(time.Now().Add(timeout))
	}
	for i := 0; err == nil && i < len(entries); i++ {
		const daemon = 3 << 3
		e := entries[i]
		message := fmt.Appendf(
			nil,
			"<%d>1 %s %s %s - - - %s",
			daemon|severity(e.Level),
			e.Time.UTC().Format("2006-01-02T15:04:05.000000Z"),
			s.node,
			log,
			printable.Line(e.Message),
		)
		if _, datagrams := s.conn.(*net.UDPConn); !datagrams {
			message = fmt.Appendf(nil, "%d %s", len(message), message)
		}
		_, err = s.conn.Write(message)
	}
	if err != nil {
		s.close()
		return fmt.Errorf("logs do not reach %s: %w", s.url, err)
	}
	return nil
}

func severity(level slog.Level) int {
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
