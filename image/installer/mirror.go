package installer

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/storage/disk"
	"github.com/keelson-os/keelson/storage/drives"
	"github.com/keelson-os/keelson/storage/mirror"
)

// Encode returns the content of PlanFile. Only a plan for a mirror needs the second version of its format, which
// keeps the installer of an older image from installing on one disk.
func (p Plan) Encode() ([]byte, error) {
	format := PlanFormat
	if p.Mirror == nil {
		format.Version = 1
	}
	return format.Encode(p)
}

// Targets is [Plan.Decide] for any plan. It returns two disks if it is to install a mirror on them.
func (p Plan) Targets(all []Survey) (chosen []drives.Drive, install bool, err error) {
	if p.Mirror == nil {
		one, install, err := p.Decide(all)
		return []drives.Drive{one}, install, err
	}
	all = p.withoutUnfinished(all)
	if i := slices.IndexFunc(all, p.keeps); i >= 0 {
		return []drives.Drive{all[i].Drive}, false, nil
	}
	pair, err := p.pickPair(all)
	if err != nil {
		return nil, false, err
	}
	for _, s := range pair {
		if err := p.forHalf(s).mayOverwrite(s, all); err != nil {
			return nil, false, err
		}
	}
	if pair[0].Sector != pair[1].Sector {
		return nil, false, fmt.Errorf("%s has sectors of %d bytes and %s of %d, so they cannot mirror each other",
			pair[0].Drive, pair[0].Sector, pair[1].Drive, pair[1].Sector)
	}
	return []drives.Drive{pair[0].Drive, pair[1].Drive}, true, nil
}

// withoutUnfinished counts a half as blank if this image lost its power before it wrote the other's table.
func (p Plan) withoutUnfinished(all []Survey) []Survey {
	kept := slices.DeleteFunc(slices.Clone(all), func(s Survey) bool { return !p.keeps(s) })
	if len(kept) != 1 || !kept[0].NeverRan || kept[0].BootInfo == nil || kept[0].BootInfo.InstallerImage != p.ID {
		return all
	}
	all = slices.Clone(all)
	all[slices.IndexFunc(all, p.keeps)] = Survey{Drive: kept[0].Drive, Sector: kept[0].Sector, Content: disk.Blank}
	return all
}

func matches(m config.DiskMatch, s Survey) bool { return m.Matches(s.Serial, s.WWN, s.Model, s.Size) }

// forHalf returns the plan with the match that picks that disk. Of two that do, it takes one that names the disk.
func (p Plan) forHalf(s Survey) Plan {
	if p.Mirror != nil && matches(*p.Mirror, s) && (!p.namesDisk() || !matches(p.Disk, s)) {
		p.Disk = *p.Mirror
	}
	return p
}

// pickPair returns the one pair of disks in which each match has a disk of its own.
func (p Plan) pickPair(all []Survey) ([]Survey, error) {
	candidates := slices.DeleteFunc(slices.Clone(all), func(s Survey) bool {
		spared := s.Content == disk.InstallerImage || (s.Content == disk.Taken && !p.forHalf(s).namesDisk())
		return spared || s.Size < mirror.MinSize
	})
	var pairs [][]Survey
	var names []string
	for i, a := range candidates {
		names = append(names, a.String())
		for _, b := range candidates[i+1:] {
			if matches(p.Disk, a) && matches(*p.Mirror, b) || matches(p.Disk, b) && matches(*p.Mirror, a) {
				pairs = append(pairs, []Survey{a, b})
			}
		}
	}
	if len(pairs) != 1 {
		return nil, fmt.Errorf("a mirror needs one pair of disks that match %q and %q, and there are %d, so none was "+
			"touched; the disks with %d MiB or more that are not a node's further disks are %v; "+
			"make an installer image with another --disk or --second-disk",
			p.Disk, *p.Mirror, len(pairs), mirror.MinSize>>20, names)
	}
	return pairs[0], nil
}

// InstallMirror overwrites two disks with equal sectors, as [Plan.Install] does one.
func (p Plan) InstallMirror(first, second *os.File, sector int64, payload fs.FS, say func(string)) error {
	firstSize, err := first.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	secondSize, err := second.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	size := mirror.SizeFor(min(firstSize, secondSize))
	content := disk.Array(size, first, second)
	onBoth := func(do func(*os.File) error) func() error {
		return func() error {
			for _, f := range []*os.File{first, second} {
				if err := do(f); err != nil {
					return fmt.Errorf("%s: %w", f.Name(), err)
				}
			}
			return nil
		}
	}
	files, err := p.open(payload)
	if err != nil {
		return err
	}
	defer files.root.Close()
	writeTable := func(f *os.File) error { return disk.WriteHalfTable(f, sector, size) }
	return runSteps(content, say, []step{
		{"clearing the disks", onBoth(func(f *os.File) error { return disk.Clear(f) })},
		{"writing the root", func() error { return writeRoot(content, files.root) }},
		{"writing the boot files", func() error { return files.writeBoot(content, sector) }},
		{"writing each disk's boot files", onBoth(func(f *os.File) error { return files.writeBoot(f, sector) })},
		{"writing the mirror's partition table", func() error { return disk.Install(content, sector) }},
		{"making the mirror", func() error { return mirror.Create(size, first, second) }},
		{"writing the partition tables", onBoth(writeTable)},
	})
}
