package process

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/keelson-os/keelson/api/reason"
)

const (
	// linkFD is where a child finds its link to PID 1.
	linkFD = 3
	// FirstFile is where it finds the first of [Child.Files].
	FirstFile = linkFD + 1
	// sendTimeout is how long a peer may leave a message unread.
	sendTimeout = 30 * time.Second
)

// A Link carries JSON messages between PID 1 and a child. Both ends come from one image, so the messages have no
// version.
type Link[Out, In any] struct {
	conn    net.Conn
	decoder *json.Decoder
	sending sync.Mutex
}

// A frame holds either a message, or the error that ends the conversation.
type frame[T any] struct {
	Message T
	Failure *failure `json:",omitempty"`
}

// A failure is an error as it crosses a link.
type failure struct {
	Text   string
	Reason reason.Code `json:",omitempty"`
}

func newLink[Out, In any](conn net.Conn) *Link[Out, In] {
	return &Link[Out, In]{conn: conn, decoder: json.NewDecoder(conn)}
}

// openLink makes a link of a socket's file, which it closes.
func openLink[Out, In any](f *os.File) (*Link[Out, In], error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, fmt.Errorf("open the link between PID 1 and its child: %w", err)
	}
	return newLink[Out, In](conn), nil
}

// linkToChild returns PID 1's end of a new link, and the file to give to the child. The caller closes both.
func linkToChild[Out, In any]() (*Link[Out, In], *os.File, error) {
	pair, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "link")
	link, err := openLink[Out, In](os.NewFile(uintptr(pair[0]), "link"))
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return link, theirs, nil
}

// linkToParent returns the child's end of the link that it was started with.
func linkToParent[Out, In any]() (*Link[Out, In], error) {
	return openLink[Out, In](os.NewFile(linkFD, "link"))
}

// Send sends a message. It gives up on a peer that has stopped reading. Any goroutine may call it.
func (l *Link[Out, In]) Send(message Out) error { return l.send(frame[Out]{Message: message}) }

// fail makes the peer's Receive return an error with the same text and reason code.
func (l *Link[Out, In]) fail(err error) error {
	return l.send(frame[Out]{Failure: &failure{Text: err.Error(), Reason: reason.Of(err)}})
}

func (l *Link[Out, In]) send(f frame[Out]) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	if err := l.conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	return json.NewEncoder(l.conn).Encode(f)
}

// Receive waits for a message. Only one goroutine may call it.
func (l *Link[Out, In]) Receive() (In, error) {
	var f frame[In]
	if err := l.decoder.Decode(&f); err != nil {
		return f.Message, err
	}
	if f.Failure != nil {
		return f.Message, withCode(f.Failure.Reason, peerError(f.Failure.Text))
	}
	return f.Message, nil
}

// ask sends a request, and waits for the reply.
func (l *Link[Out, In]) ask(request Out) (In, error) {
	if err := l.Send(request); err != nil {
		var none In
		return none, err
	}
	return l.Receive()
}

// A peerError is an error that the peer has sent, as opposed to one of the link itself.
type peerError string

func (e peerError) Error() string { return string(e) }

// withCode is [reason.Code.Wrap] for a code that may be empty.
func withCode(code reason.Code, err error) error {
	if code == "" {
		return err
	}
	return code.Wrap(err)
}
