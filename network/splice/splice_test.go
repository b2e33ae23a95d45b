package splice

import (
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
)

// pair returns the two ends of a TCP connection on loopback.
func pair(t *testing.T) (near, far *net.TCPConn) {
	t.Helper()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	near, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { near.Close() })
	far, err = listener.AcceptTCP()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { far.Close() })
	return near, far
}

func TestAnAnswerStillArrivesAfterTheRequestHasEnded(t *testing.T) {
	client, front := pair(t)
	back, server := pair(t)
	go Join(front, back)
	send := func(text string, from, to *net.TCPConn) {
		if _, err := io.WriteString(from, text); err != nil {
			t.Fatal(err)
		}
		if err := from.CloseWrite(); err != nil {
			t.Fatal(err)
		}
		if got, err := io.ReadAll(to); err != nil || string(got) != text {
			t.Fatalf("got %q, want %q: %v", got, text, err)
		}
	}
	send("request", client, server)
	send("answer", server, client)
}

func TestWithoutHalfClosesOneEndClosesTheOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, front := net.Pipe()
		back, server := net.Pipe()
		go Join(front, back)
		client.Close()
		if _, err := server.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the server reads %v", err)
		}
	})
}
