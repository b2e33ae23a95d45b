package debian

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"pault.ag/go/debian/dependency"
)

// A Request names the packages that are wanted. The libraries that they depend on come with them. Other dependencies
// serve the packages' scripts, which are never run.
type Request struct {
	// KernelSeries, such as "6.12", asks for a kernel. It may be empty.
	KernelSeries string
	Required     []string
	// Firmware packages are required too. They are in the component non-free-firmware, which is fetched for them
	// whether or not the host's apt has it.
	Firmware []string
	// Optional packages are left out if the source has none of that name.
	Optional []string
}

// A Selection is a set of packages whose versions fit each other.
type Selection struct {
	// Packages are sorted by name.
	Packages []Package
	// Kernel is the name of the kernel's package.
	Kernel string
	// Missing names the optional packages that are not on offer.
	Missing []string
	// Deviations lists each of Packages that is not as the lock has it.
	Deviations []Deviation
}

// A Deviation is a package that was taken although the lock does not pin it.
type Deviation struct {
	Taken Pin `json:"taken"`
	// InsteadOf is what the lock has. It is zero if the lock has nothing for this package.
	InsteadOf Pin `json:"insteadOf,omitzero"`
	// ToFit names the package that the pinned version does not fit. It is empty if that version is gone.
	ToFit string `json:"-"`
}

func (d Deviation) String() string {
	switch {
	case d.InsteadOf == Pin{}:
		return fmt.Sprintf("took %s, which is not pinned", d.Taken)
	case d.ToFit != "":
		return fmt.Sprintf("took %s instead of the pinned %s, which does not fit %s", d.Taken, d.InsteadOf, d.ToFit)
	default:
		return fmt.Sprintf("took %s instead of the pinned %s, which is not on offer", d.Taken, d.InsteadOf)
	}
}

// losesAPin reports whether something that the lock pins was replaced or left out.
func (s Selection) losesAPin(lock Lock) bool {
	replaced := slices.ContainsFunc(s.Deviations, func(d Deviation) bool { return d.InsteadOf != Pin{} })
	return replaced || slices.ContainsFunc(s.Missing, func(name string) bool { return lock[name] != Pin{} })
}

// A chooser picks one version of each package: the pinned one if it can, and otherwise the newest.
type chooser struct {
	index *Index
	lock  Lock
	// unpinned has the packages whose pins had to be given up, each with the package that its pin does not fit.
	unpinned map[string]string
}

// choose selects the packages of a request. It gives up as few pins as it takes for the versions to fit each other.
func (x *Index) choose(request Request, lock Lock) (Selection, error) {
	c := chooser{index: x, lock: lock, unpinned: map[string]string{}}
	selection, names, err := c.requested(request)
	if err != nil {
		return Selection{}, err
	}
	chosen, err := c.fittingSet(names)
	if err != nil {
		return Selection{}, err
	}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		selection.Packages = append(selection.Packages, chosen[name])
		pin := lock[name]
		if name == selection.Kernel {
			pin = lock.kernel(request.KernelSeries)
		}
		if taken := chosen[name].Pin(); taken != pin {
			deviation := Deviation{Taken: taken, InsteadOf: pin, ToFit: c.unpinned[name]}
			selection.Deviations = append(selection.Deviations, deviation)
		}
	}
	return selection, nil
}

// requested returns the names of the request that are on offer, and a selection that has Kernel and Missing set.
func (c chooser) requested(request Request) (selection Selection, names []string, err error) {
	if request.KernelSeries != "" {
		selection.Kernel, err = c.kernel(request.KernelSeries)
		if err != nil {
			return Selection{}, nil, err
		}
		names = append(names, selection.Kernel)
	}
	for _, name := range slices.Concat(request.Required, request.Firmware, request.Optional) {
		_, found, err := c.pick(name)
		switch {
		case err != nil:
			return Selection{}, nil, err
		case found:
			names = append(names, name)
		case slices.Contains(request.Required, name):
			return Selection{}, nil, fmt.Errorf("the package %s is not on offer", name)
		case slices.Contains(request.Firmware, name):
			return Selection{}, nil, fmt.Errorf(
				"the package %s is not on offer; set %s to a mirror that has Debian's %s",
				name, SourceVariable, firmwareComponent)
		default:
			selection.Missing = append(selection.Missing, name)
		}
	}
	return selection, names, nil
}

func (c chooser) kernel(series string) (string, error) {
	pin := c.lock.kernel(series)
	_, found, err := c.index.pinned(pin)
	if found || err != nil {
		return pin.Name, err
	}
	return c.index.newestKernel(series)
}

func (c chooser) pick(name string) (Package, bool, error) {
	if pin, ok := c.lock[name]; ok && c.unpinned[name] == "" {
		p, found, err := c.index.pinned(pin)
		if found || err != nil {
			return p, found, err
		}
	}
	p, found := c.index.newest(name)
	return p, found, nil
}

// fittingSet returns the named packages and their libraries. Each round gives up one pin, so it ends.
func (c chooser) fittingSet(names []string) (map[string]Package, error) {
	for {
		chosen, err := c.withLibraries(names)
		if err != nil {
			return nil, err
		}
		conflicts := conflictsIn(chosen)
		if c.unpinOne(conflicts) {
			continue
		}
		for _, conflict := range conflicts {
			// Breaks mostly guards scripts and upgrades in place, so it is no reason to refuse the newest versions.
			if !conflict.breaks {
				return nil, fmt.Errorf("%s needs %s, but the source has %s",
					conflict.declarer.Pin(), conflict.relation, conflict.other.Pin())
			}
		}
		return chosen, nil
	}
}

func (c chooser) withLibraries(names []string) (map[string]Package, error) {
	chosen := map[string]Package{}
	for queue := slices.Clone(names); len(queue) > 0; queue = queue[1:] {
		name := queue[0]
		if _, done := chosen[name]; done {
			continue
		}
		p, found, err := c.pick(name)
		if err != nil {
			return nil, err
		}
		if !found {
			continue // It is a virtual package. A library that is really missing is noticed when a program needs it.
		}
		chosen[name] = p
		for _, needed := range p.needs() {
			if strings.HasPrefix(needed.Name, "lib") || strings.HasPrefix(needed.Name, "zlib") {
				queue = append(queue, needed.Name)
			}
		}
	}
	return chosen, nil
}

// unpinOne gives up the pin of one party to a conflict, if the source has another version of it.
func (c chooser) unpinOne(conflicts []conflict) bool {
	for _, conflict := range conflicts {
		if c.unpin(conflict.other, conflict.declarer) || c.unpin(conflict.declarer, conflict.other) {
			return true
		}
	}
	return false
}

func (c chooser) unpin(p, toFit Package) bool {
	newest, found := c.index.newest(p.Package)
	if !found || newest.SHA256 == p.SHA256 {
		return false
	}
	c.unpinned[p.Package] = toFit.Pin().String()
	return true
}

// A conflict is a relation that one chosen package declares, and that the version of another violates.
type conflict struct {
	declarer, other Package
	relation        dependency.Possibility
	// breaks tells a relation of the field Breaks from a dependency.
	breaks bool
}

func conflictsIn(chosen map[string]Package) []conflict {
	var conflicts []conflict
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		p := chosen[name]
		for _, needed := range p.needs() {
			other, there := chosen[needed.Name]
			if there && needed.Version != nil && !needed.Version.SatisfiedBy(other.Version) {
				conflicts = append(conflicts, conflict{declarer: p, other: other, relation: needed})
			}
		}
		for _, broken := range firstChoices(p.GetBreaks()) {
			other, there := chosen[broken.Name]
			if there && broken.Version != nil && broken.Version.SatisfiedBy(other.Version) {
				conflicts = append(conflicts, conflict{declarer: p, other: other, relation: broken, breaks: true})
			}
		}
	}
	return conflicts
}

func (p Package) needs() []dependency.Possibility {
	return slices.Concat(firstChoices(p.GetDepends()), firstChoices(p.GetPreDepends()))
}

// firstChoices returns the first alternative of each relation: "a" of "a | b".
func firstChoices(field dependency.Dependency) []dependency.Possibility {
	var first []dependency.Possibility
	for _, relation := range field.Relations {
		first = append(first, relation.Possibilities[0])
	}
	return first
}
