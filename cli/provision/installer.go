package provision

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/api/kernelargs"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/access"
	"github.com/keelson-os/keelson/cli/addonsource"
	"github.com/keelson-os/keelson/cli/configchange"
	"github.com/keelson-os/keelson/cli/conn"
	"github.com/keelson-os/keelson/cli/infile"
	"github.com/keelson-os/keelson/cli/keys"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/outfile"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/installerimage"
	"github.com/keelson-os/keelson/image/signing"
)

// The formats of an installer image.
const (
	FormatUSB = "usb"
	FormatISO = "iso"
	// FormatEFI is a program, for network boot.
	FormatEFI = "efi"
	// FormatSeed installs nothing. It is a cidata CD for a machine that boots a copy of the disk image.
	FormatSeed = "seed"
)

// InstallerOptions are the flags of "keelson media".
type InstallerOptions struct {
	// Format is one of the formats, or "" to go by the file's extension.
	Format string
	// Image is the path of the disk image, or "" for the one beside this program.
	Image string
	// Name is the node's. It may be empty.
	Name string
	// Disk picks the disk to install on, by terms such as "serial=123".
	Disk []string
	// Mirror installs on two disks that match Disk. SecondDisk implies that, and picks the second by other terms.
	Mirror     bool
	SecondDisk []string
	// Wipe and Reinstall let the installer overwrite data: see [installer.Plan].
	Wipe, Reinstall bool
	// Enrol turns Secure Boot on, with the image key and the certificates in the files of Trust.
	Enrol bool
	Trust []string
	// ConfigFile is the path of a new cluster's configuration. It may be empty.
	ConfigFile string
	// Join has machines join the home's cluster, with a new Token. Otherwise one machine bootstraps a cluster.
	Join  bool
	Token access.TokenOptions
}

// WriteInstallerImage writes an installer image to path. It reads all of its inputs, and asks before it overwrites
// another kind of file, before it changes the home or the cluster.
func WriteInstallerImage(ctx context.Context, cluster conn.Cluster, path string, o InstallerOptions) error {
	o.Name = strings.ToLower(o.Name)
	o.Token.Group = strings.ToLower(o.Token.Group)
	o.Format = cmp.Or(o.Format, formatOf(path))
	plan, err := o.plan(path)
	if err != nil {
		return err
	}
	return outfile.Write(ctx, cluster.UI, path, outfile.InstallerImage(), func(f *os.File) error {
		return o.write(ctx, cluster, plan, f)
	})
}

func formatOf(path string) string {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".img":
		return FormatUSB
	case ".iso":
		return FormatISO
	case ".efi":
		return FormatEFI
	}
	return ""
}

// plan checks the options, and returns the part of the installer's plan that follows from them alone.
func (o InstallerOptions) plan(path string) (installer.Plan, error) {
	plan := installer.Plan{ID: rand.Text(), Wipe: o.Wipe, Reinstall: o.Reinstall}
	var err error
	if plan.Disk, err = parseMatch("--disk", o.Disk); err != nil {
		return plan, err
	}
	if err := o.check(path); err != nil {
		return plan, err
	}
	plan.Mirror, err = o.secondDisk(plan.Disk)
	return plan, err
}

func (o InstallerOptions) isMirror() bool { return o.Mirror || o.SecondDisk != nil }

// secondDisk returns nil unless the system is to be mirrored.
func (o InstallerOptions) secondDisk(first config.DiskMatch) (*config.DiskMatch, error) {
	if !o.isMirror() {
		return nil, nil
	}
	if o.Format == FormatSeed {
		return nil, errors.New("a seed installs nothing, so it takes no --mirror or --second-disk")
	}
	second, err := parseMatch("--second-disk", o.SecondDisk)
	if o.SecondDisk == nil {
		second = first
	}
	if first.Serial != "" && strings.EqualFold(first.Serial, second.Serial) ||
		first.WWN != "" && strings.EqualFold(first.WWN, second.WWN) {
		return nil, errors.New("a mirror needs two disks, and --disk names one; name the other with --second-disk")
	}
	return &second, err
}

func parseMatch(flag string, terms []string) (match config.DiskMatch, err error) {
	fields := map[string]*string{"serial": &match.Serial, "wwn": &match.WWN, "model": &match.Model, "size": &match.Size}
	for _, term := range terms {
		key, value, _ := strings.Cut(term, "=")
		field := fields[strings.ToLower(strings.TrimSpace(key))]
		value = strings.TrimSpace(value)
		if field == nil || value == "" || *field != "" {
			const format = "%s %q: give serial=, wwn=, model= or size=, each with a value and at most once"
			return match, fmt.Errorf(format, flag, term)
		}
		*field = value
	}
	return match, match.Validate()
}

func (o InstallerOptions) check(path string) error {
	switch {
	case o.Format == "":
		return fmt.Errorf("%s ends in none of .img, .iso and .efi; "+
			"say what it is with --format, or for a cloud's disk with --platform", path)
	case o.Format == FormatSeed && (o.Disk != nil || o.Enrol || o.Wipe || o.Reinstall):
		return errors.New("a seed installs nothing, so it takes no --disk, --wipe, --reinstall or --enrol")
	case o.Trust != nil && !o.Enrol:
		return errors.New("--trust is for an installer image with --enrol")
	case o.Name != "":
		return config.CheckName(o.Name)
	}
	return nil
}

func (o InstallerOptions) write(ctx context.Context, cluster conn.Cluster, plan installer.Plan, f *os.File) error {
	var image installerimage.Image
	var err error
	if o.Format != FormatSeed {
		image, err = readImage(o.Image)
		if err != nil {
			return err
		}
	}
	trusted, err := readCertificates(o.Trust)
	if err != nil {
		return err
	}
	key, err := keys.ImageKey(cluster.Home)
	if err != nil {
		return err
	}
	if o.Enrol {
		plan.Enrolment, err = key.Enrolment(trusted...)
		if err != nil {
			return err
		}
	}
	var arguments []string
	plan.Seed, arguments, err = o.seed(ctx, cluster)
	if err != nil {
		return err
	}
	plan.Owner, err = ownerOf(plan.Seed, cluster.Home)
	if err != nil {
		return err
	}
	if o.Format == FormatSeed {
		return installerimage.WriteSeed(f, plan.Seed)
	}
	if len(arguments) > 0 {
		cluster.UI.Progress("The image's kernel arguments are " + kernelargs.Text(arguments))
		image, err = image.WithArguments(arguments)
		if err != nil {
			return err
		}
	}
	return writeProgram(f, o.Format, image, plan, key)
}

// ownerOf returns the keys by which the installer recognises a node of this home on a disk. The former image keys
// are among them, for a node that was off during a rotation.
func ownerOf(encodedSeed []byte, home state.Home) (seed.Owner, error) {
	parsed, err := seed.Parse(encodedSeed)
	if err != nil {
		return seed.Owner{}, err
	}
	owner := parsed.Owner
	for _, former := range home.FormerImageKeys() {
		owner.FormerImages = append(owner.FormerImages, state.PublicImageKey(former))
	}
	return owner, nil
}

func writeProgram(f *os.File, format string, image installerimage.Image, plan installer.Plan, key signing.Key) error {
	program, err := image.Program(plan, key)
	if err != nil {
		return err
	}
	switch format {
	case FormatUSB:
		return installerimage.WriteUSB(f, program)
	case FormatISO:
		return installerimage.WriteISO(f, program)
	default:
		_, err := f.Write(program)
		return err
	}
}

// seed returns the seed, and the kernel arguments of the machines that it is for.
func (o InstallerOptions) seed(ctx context.Context, cluster conn.Cluster) ([]byte, []string, error) {
	if o.Join {
		return o.joinSeed(ctx, cluster)
	}
	return o.bootstrapSeed(ctx, cluster)
}

// bootstrapSeed saves the seed's secret in the home. All of a home's bootstrap images share that secret, so it
// does not matter which of them is used.
func (o InstallerOptions) bootstrapSeed(ctx context.Context, cluster conn.Cluster) ([]byte, []string, error) {
	settings, err := addonsource.Load(ctx, addonsource.Options{Path: o.ConfigFile, UI: cluster.UI})
	if err != nil {
		return nil, nil, err
	}
	unlock, err := cluster.Home.Lock()
	if err != nil {
		return nil, nil, err
	}
	defer unlock()
	known, err := withoutNodes(cluster.Home, "add to it with --join, or use another --context")
	if err != nil {
		return nil, nil, err
	}
	name := o.Name
	claimsAMachine := func(n config.Node) bool { return n.Match != config.Machine{} }
	if !slices.ContainsFunc(settings.Nodes, claimsAMachine) {
		name = cmp.Or(name, FirstController)
	}
	known.Secret = cmp.Or(known.Secret, rand.Text())
	encoded, err := BootstrapSeed(cluster, Bootstrap{Name: name, Secret: known.Secret, Config: settings})
	if err != nil {
		return nil, nil, err
	}
	return encoded, settings.Settings(name, "").BootArguments(), cluster.Home.Save(known)
}

// joinSeed carries the network settings of the configuration in force, so that a machine needs no DHCP to join.
func (o InstallerOptions) joinSeed(ctx context.Context, cluster conn.Cluster) ([]byte, []string, error) {
	inForce, err := configchange.GetSettings(ctx, cluster)
	if err != nil {
		return nil, nil, err
	}
	settings, err := configchange.Parse(inForce)
	if err != nil {
		return nil, nil, err
	}
	token, err := access.CreateToken(ctx, cluster, o.Token)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := JoinSeed(cluster.Home, o.Name, "", token, networkSettings(settings, o.Token.Group))
	return encoded, settings.Settings(o.Name, o.Token.Group).BootArguments(), err
}

// networkSettings returns the part of a configuration that a machine of a group needs to reach the cluster.
func networkSettings(settings *config.File, group string) config.File {
	networks := config.File{Cluster: settings.Cluster.Fixed()}
	networks.Cluster.Network = settings.Settings("", group).Network
	for _, n := range settings.Nodes {
		own := config.Node{Name: n.Name, Match: n.Match}
		own.Network = settings.Settings(n.Name, group).Network
		networks.Nodes = append(networks.Nodes, own)
	}
	return networks
}

// readCertificates returns every certificate of every file, each once.
func readCertificates(paths []string) ([]*x509.Certificate, error) {
	var all []*x509.Certificate
	for _, path := range paths {
		file, err := infile.PEM(path)
		if err != nil {
			return nil, err
		}
		certificates, err := file.Certificates()
		if err != nil {
			return nil, err
		}
		for _, certificate := range certificates {
			if !slices.ContainsFunc(all, certificate.Equal) {
				all = append(all, certificate)
			}
		}
	}
	return all, nil
}

func readImage(path string) (installerimage.Image, error) {
	path, err := FindImage(path)
	if err != nil {
		return installerimage.Image{}, err
	}
	f, err := os.Open(path)
	if err != nil {
		return installerimage.Image{}, err
	}
	defer f.Close()
	return installerimage.Read(f)
}

// FindImage returns the path of a disk image: the one that the user has named, or else the one beside this program.
func FindImage(named string) (string, error) {
	if named != "" {
		return named, nil
	}
	self, err := os.Executable()
	if err != nil {
		return "", fmt.Errorf("%w; name an image with --image", err)
	}
	image := filepath.Join(filepath.Dir(self), "keelson-amd64.raw")
	if err := localcluster.CheckImage(image); err != nil {
		return "", fmt.Errorf(`%w; build an image with "make build", or name one with --image`, err)
	}
	return image, nil
}
