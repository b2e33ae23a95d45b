// Package splice relays the bytes of one connection to another, in both directions.
package splice

import (
	"errors"
	"io"
	"net"
	"sync"
)

// Join copies between a and b until both directions have ended, and then closes both.
func Join(a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	var back sync.WaitGroup
	back.Go(func() { relay(a, b) })
	relay(b, a)
	back.Wait()
}

// relay copies one direction and passes its end on as a half-close. If either fails, it closes both connections,
// which ends the other direction too.
func relay(to, from net.Conn) {
	_, err := io.Copy(to, from)
	if err == nil {
		err = closeWrite(to)
	}
	if err != nil {
		to.Close()
		from.Close()
	}
}

func closeWrite(conn net.Conn) error {
	half, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return errors.ErrUnsupported
	}
	return half.CloseWrite()
}
