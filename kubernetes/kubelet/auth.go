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
	lasts, err := a.checker.Check(r)
	if err != nil {
		return nil, false, err
	}
	if local, ok := r.Context().Value(http.LocalAddrContextKey).(net.Addr); ok && lasts != nil {
		stop := context.AfterFunc(lasts, func() { hangUp(local.String(), r.RemoteAddr) })
		context.AfterFunc(r.Context(), func() { stop() })
	}
	return a.AuthInterface.AuthenticateRequest(r)
}

// hangUp shuts down this process's connection between two addresses. An exec heeds no context, and the kubelet
// gives nobody its listener or its handler, so the connection is looked for among the open files.
func hangUp(local, remote string) {
	entries, _ := os.ReadDir("/proc/self/fd") // it cannot fail while there is a descriptor to spare
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name()) // the kernel wrote it
		if !connects(fd, local, remote) {
			continue
		}
		// The number may be another file's by now. That of a copy stays as it is.
		if held, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err == nil {
			if connects(held, local, remote) {
				_ = unix.Shutdown(held, unix.SHUT_RDWR) // it may have ended by itself
			}
			unix.Close(held)
		}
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
