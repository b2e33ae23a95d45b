package config

import (
	"errors"
	"fmt"
	"math"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// What a further disk can be used for.
const (
	ForVolumes = "volumes"
	ForEtcd    = "etcd"
)

const maxDisks = 32

// A Disk is one beside the system's, which the node encrypts and mounts.
type Disk struct {
	// Up to 32 letters, digits and inner hyphens. The node knows the disk by this from then on, whatever `match` says.
	Name string `json:"name"`
	// Exactly one disk must have all of these.
	Match DiskMatch `json:"match"`
	// `volumes`, the default, for the StorageClass `local-NAME`; or `etcd`, whose data then moves there.
	Use string `json:"use,omitempty"`
	// `true` erases and uses the disk even if it holds data.
	// It works once, and never on a disk that Keelson has written.
	Wipe bool `json:"wipe,omitempty"`
}

// DiskMatch picks a disk by what `keelson disks` shows.
type DiskMatch struct {
	Serial string `json:"serial,omitempty"`
	WWN    string `json:"wwn,omitempty"`
	// The disk's model, in which `*` stands for any text.
	Model string `json:"model,omitempty"`
	// A size such as `960GB`, which allows 2% either way, or a range: `100GiB-2TB`, `1TB-`, `-500GB`.
	Size string `json:"size,omitempty"`
}

// Require is what a machine must have to bootstrap or join the cluster.
type Require struct {
	// `true` requires disks that are sealed to a TPM.
	TPM bool `json:"tpm,omitempty"`
	// `true` requires that the machine was started with Secure Boot.
	SecureBoot bool `json:"secureBoot,omitempty"`
}

// Check returns an error that names what r requires, and a machine does not have.
func (r Require) Check(have Require) error {
	var lacks []string
	if r.TPM && !have.TPM {
		lacks = append(lacks, "disks that are sealed to a TPM")
	}
	if r.SecureBoot && !have.SecureBoot {
		lacks = append(lacks, "Secure Boot")
	}
	if lacks != nil {
		return fmt.Errorf("the configuration requires what this machine lacks: %s", strings.Join(lacks, ", and "))
	}
	return nil
}

// String returns a text such as "serial=S1 size=960GB".
func (m DiskMatch) String() string {
	var parts []string
	for _, field := range [][2]string{{"serial", m.Serial}, {"wwn", m.WWN}, {"model", m.Model}, {"size", m.Size}} {
		if field[1] != "" {
			parts = append(parts, field[0]+"="+field[1])
		}
	}
	if parts == nil {
		return "any disk"
	}
	return strings.Join(parts, " ")
}

// Validate reports whether the model and the size can be understood.
func (m DiskMatch) Validate() error {
	if _, err := path.Match(m.Model, ""); err != nil {
		return fmt.Errorf("the model %q is not a valid pattern", m.Model)
	}
	_, _, err := m.sizes()
	return err
}

// Matches reports whether a disk has all that m names. It takes no notice of case, or of how a WWN is punctuated.
func (m DiskMatch) Matches(serial, wwn, model string, size int64) bool {
	least, most, err := m.sizes()
	if err != nil || float64(size) < least || float64(size) > most {
		return false
	}
	return (m.Model == "" || modelMatches(m.Model, model)) &&
		(m.Serial == "" || strings.EqualFold(m.Serial, serial)) &&
		(m.WWN == "" || bareWWN(m.WWN) == bareWWN(wwn))
}

// modelMatches replaces slashes, at which a * of [path.Match] would stop.
func modelMatches(pattern, model string) bool {
	plain := func(text string) string { return strings.ToLower(strings.ReplaceAll(text, "/", " ")) }
	matched, _ := path.Match(plain(pattern), plain(model)) // Validate reports a bad pattern
	return matched
}

func bareWWN(text string) string {
	return regexp.MustCompile(`^(wwn-|nvme-)?(naa\.|eui\.|0x)?|[:\- ]`).ReplaceAllString(strings.ToLower(text), "")
}

// sizes returns the bounds of the size, in bytes.
func (m DiskMatch) sizes() (least, most float64, err error) {
	from, to, isRange := strings.Cut(m.Size, "-")
	least, leastOK := parseSize(from, 0)
	most, mostOK := parseSize(to, math.Inf(1))
	switch {
	case !leastOK || !mostOK || least > most:
		return 0, 0, fmt.Errorf("%q is not a size such as 960GB, or a range such as 100GiB-2TB", m.Size)
	case !isRange && from != "":
		return least * 0.98, least * 1.02, nil
	default:
		return least, most, nil
	}
}

// parseSize reads a size such as 960GB or 1.5TiB. For no text it returns the default.
func parseSize(text string, byDefault float64) (size float64, ok bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	if text == "" {
		return byDefault, true
	}
	parts := regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([MGT])(I?)B?$`).FindStringSubmatch(text)
	if parts == nil {
		return 0, false
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	base := 1000.0
	if parts[3] == "I" {
		base = 1024
	}
	exponent := 2 + strings.Index("MGT", parts[2])
	return number * math.Pow(base, float64(exponent)), err == nil
}

func checkDisks(fault faultFunc, disks []Disk) {
	if len(disks) > maxDisks {
		fault("disks", fmt.Errorf("there are %d, and the limit is %d", len(disks), maxDisks))
	}
	for i, d := range disks {
		fault := fault.in(itemPath("disks", i))
		const pattern = `[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?`
		fault("name", checkPattern(d.Name, pattern, "a disk's name: up to 32 letters, digits and inner hyphens"))
		fault("use", checkOneOf(d.Use, ForVolumes, ForEtcd))
		fault("match", d.Match.Validate())
		if d.Match == (DiskMatch{}) {
			fault("match", errors.New("it needs a serial, a wwn, a model or a size"))
		}
		if slices.ContainsFunc(disks[:i], func(o Disk) bool { return o.Name == d.Name }) {
			fault("name", fmt.Errorf("there is another disk %s", d.Name))
		}
		if d.Use == ForEtcd && slices.ContainsFunc(disks[:i], func(o Disk) bool { return o.Use == ForEtcd }) {
			fault("use", errors.New("another disk is etcd's"))
		}
	}
}
