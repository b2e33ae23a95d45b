package kubelet

import (
	"context"
	"net"
	"net/http"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/kubernetes/pkg/kubelet/server"

	"github.com/keelson-os/keelson/kubernetes/certcheck"
)

// checkedAuth refuses revoked certificates, and ends their open requests.
type checkedAuth struct {
	server.AuthInterface
	checker *certcheck.Checker
}

func (a checkedAuth) AuthenticateRequest(r *http.Request) (*authenticator.Response, bool, error) {
	valid, err := a.checker.Check(r)
	if err != nil {
		return nil, false, err
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok && valid != nil {
		stop := context.AfterFunc(valid, func() { hangUp(local.String(), r.RemoteAddr) })
		context.AfterFunc(r.Context(), func() { stop() })
	}
	return a.AuthInterface.AuthenticateRequest(r)
}

// hangUp shuts down this process's connection between two addresses. An exec ignores its context, and the kubelet
// exposes neither its listener nor its handler, so the connection is looked for among the open files.
func hangUp(local, remote string) {
	entries, _ := os.ReadDir("/proc/self/fd") // it cannot fail while there is a descriptor to spare
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // the kernel wrote it
		if !connects(fd, local, remote) {
			continue
		}
		// The descriptor may be closed and reused at any moment. A duplicate cannot, so that is checked again.
		duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		if err != nil {
			continue
		}
		if connects(duplicate, local, remote) {
			_ = unix.Shutdown(duplicate, unix.SHUT_RDWR) // It may have ended by itself.
		}
		unix.Close(duplicate)
	}
}

func connects(fd int, local, remote string) bool {
	near, _ := unix.Getsockname(fd) // nil for what is no socket
	far, _ := unix.Getpeername(fd)
	return addressOf(near) == local && addressOf(far) == remote
}

// addressOf writes an address as package net does.
func addressOf(a unix.Sockaddr) string {
	switch a := a.(type) {
	case *unix.SockaddrInet4:
		return (&net.TCPAddr{IP: a.Addr[:], Port: a.Port}).String()
	case *unix.SockaddrInet6:
		address := net.TCPAddr{IP: a.Addr[:], Port: a.Port}
		if link, err := net.InterfaceByIndex(int(a.ZoneId)); err == nil {
			address.Zone = link.Name
		}
		return address.String()
	}
	return ""
}
