package manual

import (
	"regexp"
	"strings"
)

// A Level is the kind of cluster that a command is tried on. Each level has one test, which types all of its commands.
type Level int

const (
	// Namespaces is a rack of nodes in namespaces, which the test adopts.
	Namespaces Level = iota
	// LocalCluster is a cluster in namespaces that "keelson up" makes.
	LocalCluster
	// Machines is a rack of servers under QEMU.
	Machines
	// Cloud is a rack of nodes in namespaces that start from user data.
	Cloud
	// untyped is for commands that themselves run tests.
	untyped
)

// levels gives the level of a page, or of one section as "page#heading". Any other text has the level [Namespaces].
var levels = map[string]Level{
	"addons.md":                             LocalCluster,
	"cluster.md#Reboot or shut down a node": LocalCluster,
	"images.md":                             LocalCluster,
	"local.md":                              LocalCluster,
	"restore.md":                            LocalCluster,
	"tutorial.md":                           LocalCluster,
	"volumes.md":                            LocalCluster,

	"bare-metal.md":           Machines,
	"cluster.md#Reset a node": Machines,
	"disks.md":                Machines,
	"encryption.md":           Machines,
	"hypervisors.md":          Machines,
	"tutorial.md#Upgrade it":  Machines,
	"upgrades.md":             Machines,

	"clouds.md": Cloud,

	"conformance.md": untyped,
	"reliability.md": untyped,
}

type command struct {
	page, text string
	// due is set for a line of an sh block until it has been typed. A command in a sentence need not be typed.
	due bool
}

var (
	inSentence = regexp.MustCompile("`((?:keelson|make) [^`]+)`")
	yamlBlock  = regexp.MustCompile("(?s)```yaml\n(.*?)```")
)

// parse returns the commands of a page in order. The lines of sh blocks that have the wanted level are due.
func parse(page, text string, wanted Level) []*command {
	var commands []*command
	level, fence := levels[page], ""
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		switch {
		case line == "```":
			fence = ""
		case strings.HasPrefix(line, "```"):
			fence = line
		case fence == "```sh":
			commands = append(commands, &command{page: page, text: line, due: level == wanted})
		case fence == "" && strings.HasPrefix(line, "#"):
			heading := strings.TrimLeft(line, "# ")
			level = max(levels[page], levels[page+"#"+heading])
		default:
			for _, match := range inSentence.FindAllStringSubmatch(line, -1) {
				commands = append(commands, &command{page: page, text: match[1]})
			}
		}
	}
	return commands
}
