package identity

import (
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/keelson-os/keelson/api/seed"
)

// Adoption passes a seed from the node API to a node that has found none. The zero value is closed: it accepts no seed.
type Adoption struct {
	mu      sync.Mutex
	code    string
	adopted chan seed.Seed // nil while closed
	taken   *seed.Seed
	found   atomic.Pointer[seed.Seed]
}

// open returns a new one-time code of 100 bits, and the channel on which the seed will arrive.
func (a *Adoption) open() (string, <-chan seed.Seed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	text := rand.Text()
	a.code = strings.Join([]string{text[:5], text[5:10], text[10:15], text[15:20]}, "-")
	a.adopted = make(chan seed.Seed, 1)
	return a.code, a.adopted
}

func (a *Adoption) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.code, a.adopted = "", nil
}

// State returns the code while the node can be adopted, and the seed once it has been.
func (a *Adoption) State() (code string, taken *seed.Seed) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.code, a.taken
}

// Found returns the seed that has turned up since the service "seed" looked, or nil.
func (a *Adoption) Found() *seed.Seed { return a.found.Load() }

// Give hands over a seed. Only the first is taken.
func (a *Adoption) Give(s seed.Seed) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.adopted == nil {
		return errors.New("this node is not waiting to be adopted")
	}
	a.adopted <- s
	a.code, a.adopted, a.taken = "", nil, &s
	return nil
}
