package packs

import (
	"cmp"
	"math/bits"
	"slices"
	"sync"
)

const (
	// stretch is how much of a pack one bit of [usage.touched] stands for.
	stretch = maxPlain / 64

	// A backup may store a part in repackShare of its data again, to let go of packs that are mostly dead.
	repackShare = 200
	// Every backup ends with a small pack. Once there are more than maxSmall, they are gathered up too.
	smallPack = MaxSize / 8
	maxSmall  = 32
)

// A ledger knows the packs that a snapshot may use, and how much of each it does. It has a lock of its own, so that it
// answers while the writer waits for its sink.
type ledger struct {
	mu    sync.Mutex
	packs map[uint64]*usage
}

type usage struct {
	// Info has only the serial until the pack is stored.
	Info
	// plain counts the bytes of the pack's pieces, and used those that the snapshot refers to, as often as it does.
	plain, used int64
	touched     uint64
}

// live estimates how many bytes of the pack are in use, erring on the high side. A count for each piece would take too
// much memory.
func (u *usage) live() int64 {
	return min(u.used, int64(bits.OnesCount64(u.touched))*stretch, u.plain)
}

// add notes the next piece of a pack.
func (l *ledger) add(ref Ref) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.packs[ref.Pack] == nil {
		l.packs[ref.Pack] = &usage{Info: Info{Serial: ref.Pack}}
	}
	l.packs[ref.Pack].plain = ref.end()
}

func (l *ledger) stored(info Info) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if u := l.packs[info.Serial]; u != nil {
		u.Info = info
	}
}

func (l *ledger) has(ref Ref) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.packs[ref.Pack].holds(ref)
}

func (u *usage) holds(ref Ref) bool {
	return u != nil && ref.Size > 0 && ref.Size <= MaxPiece && ref.end() <= u.plain
}

func (l *ledger) use(ref Ref) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := l.packs[ref.Pack]
	if !u.holds(ref) {
		return false
	}
	u.used += int64(ref.Size)
	u.touched |= 1<<(ref.Offset/stretch) | 1<<((ref.end()-1)/stretch)
	return true
}

// settle returns the packs that the snapshot uses, and those that the next one should not.
func (l *ledger) settle() (used []Info, forget []uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	inUse := make([]*usage, 0, len(l.packs))
	for serial, u := range l.packs {
		if u.used == 0 {
			forget = append(forget, serial)
		} else {
			inUse = append(inUse, u)
		}
	}
	slices.SortFunc(inUse, func(a, b *usage) int { return cmp.Compare(a.Serial, b.Serial) })
	used = make([]Info, len(inUse))
	for i, u := range inUse {
		used[i] = u.Info
	}
	return used, append(forget, toRepack(inUse)...)
}

// toRepack chooses the packs whose live pieces the next backup stores again, so that the packs can be pruned. Those
// that are most dead go first, and then the smallest. The last may exceed the budget, or a small volume would never be
// repacked.
func toRepack(packs []*usage) []uint64 {
	var total int64
	var wasteful, small []*usage
	for _, u := range packs {
		total += u.live()
		if u.live() < u.plain/2 {
			wasteful = append(wasteful, u)
		} else if u.Size < smallPack && u.plain < smallPack {
			small = append(small, u)
		}
	}
	slices.SortStableFunc(wasteful, func(a, b *usage) int { return cmp.Compare(a.live()*b.plain, b.live()*a.plain) })
	if len(small) > maxSmall {
		slices.SortStableFunc(small, func(a, b *usage) int { return cmp.Compare(a.live(), b.live()) })
		wasteful = append(wasteful, small[:len(small)-maxSmall/2]...)
	}
	var chosen []uint64
	budget := total / repackShare
	for _, u := range wasteful {
		chosen = append(chosen, u.Serial)
		if budget -= u.live(); budget <= 0 {
			break
		}
	}
	return chosen
}
