package namespaces

import (
	"fmt"
	"os"
	"os/exec"
	osuser "os/user"
	"strconv"
	"strings"

	"github.com/moby/sys/user"
)

const (
	// minIDs is as many as images may use. The pause image alone runs as 65535.
	minIDs = 1 << 16
	maxIDs = 1 << 24
	// unusedID begins a range that neither useradd nor systemd gives out.
	unusedID = 0x70000000
)

// A span is a range of user or group IDs. Its first is the node's root.
type span struct{ first, count int }

// ids are those that a node gets.
type ids struct{ users, groups span }

// hostIDs returns them as the caller's namespace numbers them.
func hostIDs() (all ids, err error) {
	find := subordinate
	if os.Geteuid() == 0 {
		find = spare
	}
	all.users, err = find("uid")
	if err != nil {
		return ids{}, err
	}
	all.groups, err = find("gid")
	return all, err
}

// subordinate returns the longest of a user's ranges of a kind, which is "uid" or "gid".
func subordinate(kind string) (span, error) {
	// Both files go by the user, under a name or a number.
	number := strconv.Itoa(os.Getuid())
	name := number
	if self, err := osuser.Current(); err == nil {
		name = self.Username
	}
	file := "/etc/sub" + kind
	isOurs := func(s user.SubID) bool { return s.Name == name || s.Name == number }
	granted, err := user.ParseSubIDFileFilter(file, isOurs)
	if err != nil && !os.IsNotExist(err) {
		return span{}, err
	}
	var longest span
	for _, s := range granted {
		if int(s.Count) > longest.count {
			longest = span{int(s.SubID), min(int(s.Count), maxIDs)}
		}
	}
	if longest.count < minIDs {
		return span{}, fmt.Errorf(`%s gives %s %d subordinate IDs, and nodes need %d in a row; `+
			`add them with "usermod --add-sub%ss"`, file, name, longest.count, minIDs, kind)
	}
	return longest, nil
}

// spare returns IDs for root, who may use all that its own namespace has.
func spare(kind string) (span, error) {
	mapped, err := user.ParseIDMapFile("/proc/self/" + kind + "_map")
	if err != nil {
		return span{}, err
	}
	found := spareIn(mapped)
	if found.count < minIDs {
		return span{}, fmt.Errorf("this user namespace has %d %ss beside root's, and nodes need %d in a row",
			found.count, kind, minIDs)
	}
	return found, nil
}

// spareIn takes the unused range where there is one. In a container it takes the end of the longest.
func spareIn(mapped []user.IDMap) (longest span) {
	for _, m := range mapped {
		first, end := max(int(m.ID), 1), int(m.ID+m.Count)
		if first <= unusedID && unusedID+maxIDs <= end {
			return span{unusedID, maxIDs}
		}
		// Where there are enough, the container's own users are left out.
		if end-first >= 2*minIDs {
			first = max(first, minIDs)
		}
		if count := min(end-first, maxIDs); count > longest.count {
			longest = span{end - count, count}
		}
	}
	return longest
}

// mapUser has the host's setuid programs make the caller root in a process's user namespace, and put the
// node's IDs after that.
func mapUser(pid int, all ids) error {
	if err := writeMap("newuidmap", pid, os.Getuid(), all.users); err != nil {
		return err
	}
	return writeMap("newgidmap", pid, os.Getgid(), all.groups)
}

func writeMap(program string, pid, own int, s span) error {
	args := strings.Fields(fmt.Sprintf("%d  0 %d 1  1 %d %d", pid, own, s.first, s.count))
	if said, err := exec.Command(program, args...).CombinedOutput(); err != nil { //nolint:noctx // it takes an instant
		return fmt.Errorf("%s: %w: %s", program, err, strings.TrimSpace(string(said)))
	}
	return nil
}
