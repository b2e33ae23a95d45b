package packs

import "sync"

// A cache keeps something of each pack, by its serial, up to a number of bytes. It makes room at random, because a
// restore comes back to the same packs in turn, which would defeat dropping the oldest.
type cache[T interface{ memory() int }] struct {
	limit int

	mu    sync.Mutex
	items map[uint64]T
	size  int
}

func (c *cache[T]) get(serial uint64) (T, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	item, found := c.items[serial]
	return item, found
}

func (c *cache[T]) put(serial uint64, item T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.items == nil {
		c.items = map[uint64]T{}
	}
	c.drop(serial)
	c.size += item.memory()
	for other := range c.items {
		if c.size <= c.limit {
			break
		}
		c.drop(other)
	}
	c.items[serial] = item
}

func (c *cache[T]) drop(serial uint64) {
	if item, found := c.items[serial]; found {
		c.size -= item.memory()
		delete(c.items, serial)
	}
}
