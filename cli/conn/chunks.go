package conn

import (
	"errors"
	"io"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

const chunkSize = 256 << 10

// SendChunks sends a file in pieces, of which the last may be empty. It returns only errors of reading: when the
// node gives up, sending fails without a cause, and the stream's reply says why.
func SendChunks(file io.Reader, send func([]byte) error) error {
	for {
		chunk := make([]byte, chunkSize)
		n, err := file.Read(chunk)
		atEnd := errors.Is(err, io.EOF)
		if err != nil && !atEnd {
			return err
		}
		accepted := send(chunk[:n]) == nil
		if atEnd || !accepted {
			return nil
		}
	}
}

// CopyChunks writes all that a stream brings.
func CopyChunks(out io.Writer, stream grpc.ServerStreamingClient[nodev1.Chunk]) error {
	for {
		chunk, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if _, err := out.Write(chunk.GetData()); err != nil {
			return err
		}
	}
}
