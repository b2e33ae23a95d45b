// Package splice joins two connections.
package splice

import (
	"io"
	"net"
	"sync"
)

// Join copies both ways, passing on each half-close, and closes both ends.
func Join(a, b net.Conn) {
	defer a.Close()
	defer b.Close()
	oneWay := func(to, from net.Conn) {
		_, err := io.Copy(to, from)
		if half, ok := to.(interface{ CloseWrite() error }); err != nil || !ok || half.CloseWrite() != nil {
			to.Close()
			from.Close()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { oneWay(a, b) })
	oneWay(b, a)
	back.Wait()
}
