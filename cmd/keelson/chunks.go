package main

import (
	"errors"
	"io"

	"google.golang.org/grpc"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
)

// sendChunks returns only errors of reading. When the node gives up, sending fails, and its reply says why.
func sendChunks(file io.Reader, send func([]byte) error) error {
	for sending := true; sending; {
		chunk := make([]byte, 256<<10)
		n, err := file.Read(chunk)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		sending = send(chunk[:n]) == nil && err == nil
	}
	return nil
}

// copyChunks takes the error of opening the stream too.
func copyChunks(out io.Writer, stream grpc.ServerStreamingClient[nodev1.Chunk], err error) error {
	for err == nil {
		var chunk *nodev1.Chunk
		if chunk, err = stream.Recv(); err == nil {
			_, err = out.Write(chunk.GetData())
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
