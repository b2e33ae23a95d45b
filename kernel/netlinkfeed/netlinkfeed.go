// Package netlinkfeed reads the kernel's netlink broadcasts as raw datagrams.
package netlinkfeed

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// ErrOverrun means that the kernel dropped datagrams. The feed goes on.
var ErrOverrun = unix.ENOBUFS

// A Feed is a subscription to one multicast group.
type Feed struct {
	file *os.File
	buf  []byte
}

// Open subscribes to a multicast group of a netlink protocol, until ctx ends.
func Open(ctx context.Context, protocol, group int) (*Feed, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	file := os.NewFile(uintptr(fd), "netlink")
	if err := join(fd, group); err != nil {
		return nil, errors.Join(fmt.Errorf("join netlink group %d: %w", group, err), file.Close())
	}
	return newFeed(ctx, file), nil
}

func join(fd, group int) error {
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return err
	}
	return unix.SetsockoptInt(fd, unix.SOL_NETLINK, unix.NETLINK_ADD_MEMBERSHIP, group)
}

// newFeed closes the socket when ctx ends, which also ends a read that waits.
func newFeed(ctx context.Context, socket *os.File) *Feed {
	context.AfterFunc(ctx, func() { socket.Close() })
	return &Feed{file: socket, buf: make([]byte, 16<<10)}
}

// Next waits for a datagram, which is valid until the next call. It returns
// [context.Canceled] once the subscription has ended.
func (f *Feed) Next() ([]byte, error) {
	n, err := f.file.Read(f.buf)
	if errors.Is(err, os.ErrClosed) {
		err = context.Canceled
	}
	return f.buf[:n], err
}
