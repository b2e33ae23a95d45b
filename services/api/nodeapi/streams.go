package nodeapi

import (
	"bytes"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// chunkSize is that of the messages in which a large value is sent.
const chunkSize = 256 << 10

// A messageWriter sends each write as one message.
type messageWriter func(data []byte) error

// Write copies the data, since gRPC may still read a message after it has been sent.
func (send messageWriter) Write(data []byte) (int, error) { return len(data), send(bytes.Clone(data)) }

func chunksTo(stream grpc.ServerStreamingServer[nodev1.Chunk]) messageWriter {
	return func(data []byte) error { return stream.Send(&nodev1.Chunk{Data: data}) }
}

// A messageReader reads a stream's messages as one file.
type messageReader[M proto.Message] struct {
	receive func() (M, error)
	data    func(M) []byte
	rest    []byte
	// err is kept, because a stream that has broken must not seem to end well when it is read again.
	err error
}

// readMessages returns a reader of the first bytes, and then of the data of each message that it receives.
func readMessages[M proto.Message](first []byte, receive func() (M, error), data func(M) []byte) io.Reader {
	return &messageReader[M]{receive: receive, data: data, rest: first}
}

func (r *messageReader[M]) Read(p []byte) (int, error) {
	for len(r.rest) == 0 {
		if r.err != nil {
			return 0, r.err
		}
		var message M
		message, r.err = r.receive()
		if r.err == nil {
			r.rest = r.data(message)
		}
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
