package main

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
	"time"

	"github.com/spf13/cobra"

	"github.com/keelson-os/keelson/api/config"
	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/api/seed"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/image/installer"
	"github.com/keelson-os/keelson/image/installerimage"
)

type mediaOptions struct {
	format                     format
	image, config, name, group string
	disk, roles, trust         []string
	join, enrol                bool
	uses                       int32
	ttl                        time.Duration
	plan                       installer.Plan
}

func (c *cli) media() *cobra.Command {
	o := &mediaOptions{format: format{allowed: []string{"usb", "iso", "efi", "seed"}}, ttl: 30 * 24 * time.Hour}
	var cmd *cobra.Command
	cmd = command(
		"media FILE",
		"Make a medium that installs a cluster's first node, or with --join any number of further ones",
		func(ctx context.Context, args []string) error {
			if i := slices.IndexFunc(
				[]string{"roles", "group", "uses", "ttl"},
				cmd.Flags().Changed,
			); i >= 0 &&
				!o.join {
				return errors.New("--roles, --group, --uses and --ttl are for a medium with --join")
			}
			if err := o.check(args[0]); err != nil {
				return err
			}
			write := func(f *os.File) error { return c.writeMedium(ctx, o, f) }
			if err := c.produce(ctx, args[0], mediumKind(), write); err != nil {
				return err
			}
			if o.join {
				progress(
					fmt.Sprintf(
						"Up to %d machines can join with %s, for %s. Guard it like a password.",
						o.uses,
						args[0],
						brief(o.ttl),
					),
				)
			} else {
				progress(
					`Start one machine from ` + args[0] + `, then run "keelson adopt ADDRESS". Guard the file like a password.`,
				)
			}
			return nil
		},
	)
	flags := cmd.Flags()
	flags.Var(
		&o.format,
		"format",
		"usb, iso, efi for network boot, or seed: a cidata CD for a copy of the disk image (default: by FILE's ending, .img, .iso or .efi)",
	)
	flags.StringVar(&o.image, "image", "", "the disk image (default: keelson-amd64.raw beside this command)")
	flags.StringVar(&o.config, "config", "", "a new cluster's configuration")
	flags.StringVar(
		&o.name,
		"name",
		"",
		"the node's name (default: from a Node document that claims the machine, or else "+firstController+", or with --join a random one)",
	)
	flags.StringArrayVar(
		&o.disk,
		"disk",
		nil,
		"install on the disk with this serial=, wwn=, model= or size=; it can be repeated (default: the only disk)",
	)
	flags.BoolVar(
		&o.plan.Wipe,
		"wipe",
		false,
		"overwrite the disk even if it holds data, unless that may be a node with this home's keys",
	)
	flags.BoolVar(
		&o.plan.Reinstall,
		"reinstall",
		false,
		"overwrite even such a node, unless this very medium installed it",
	)
	flags.BoolVar(
		&o.enrol,
		"enrol",
		false,
		"turn Secure Boot on with the image key; the firmware must be in setup mode",
	)
	flags.StringArrayVar(&o.trust, "trust", nil,
		"with --enrol, a file of further certificates for the firmware to trust, such as that of cards' option ROMs")
	flags.BoolVar(&o.join, "join", false, "join this home's cluster")
	flags.StringSliceVar(
		&o.roles,
		"roles",
		[]string{config.Worker},
		"what machines join as: controller, worker or both",
	)
	flags.StringVar(&o.group, "group", "", "put them in this one of the configuration's groups")
	flags.Int32Var(&o.uses, "uses", 100, "how many can join")
	flags.Var((*duration)(&o.ttl), "ttl", "for how long, up to 365d")
	cmd.MarkFlagsMutuallyExclusive("config", "join")
	return cmd
}

func (o *mediaOptions) check(path string) error {
	o.name, o.group = strings.ToLower(o.name), strings.ToLower(o.group)
	o.format.chosen = cmp.Or(
		o.format.chosen,
		map[string]string{".img": "usb", ".iso": "iso", ".efi": "efi"}[strings.ToLower(filepath.Ext(path))],
	)
	m := &o.plan.Disk
	for _, text := range o.disk {
		key, value, _ := strings.Cut(text, "=")
		field := map[string]*string{"serial": &m.Serial, "wwn": &m.WWN, "model": &m.Model, "size": &m.Size}[strings.ToLower(strings.TrimSpace(key))]
		if value = strings.TrimSpace(value); field == nil || value == "" || *field != "" {
			return fmt.Errorf(
				"--disk %q: give serial=, wwn=, model= or size=, each with a value and at most once",
				text,
			)
		}
		*field = value
	}
	switch {
	case o.format.chosen == "":
		return fmt.Errorf("%s ends in none of .img, .iso and .efi; say what it is with --format", path)
	case o.format.chosen == "seed" && (o.disk != nil || o.enrol || o.plan.Wipe || o.plan.Reinstall):
		return errors.New("a seed installs nothing, so it takes no --disk, --wipe, --reinstall or --enrol")
	case o.trust != nil && !o.enrol:
		return errors.New("--trust is for a medium with --enrol")
	case o.name != "":
		if err := config.CheckName(o.name); err != nil {
			return err
		}
	}
	return m.Validate()
}

// writeMedium reads all its inputs before it changes the home or the cluster.
func (c *cli) writeMedium(ctx context.Context, o *mediaOptions, f *os.File) (err error) {
	var image installerimage.Image
	if o.format.chosen != "seed" {
		if image, err = readImage(o.image); err != nil {
			return err
		}
	}
	trusted, err := readCertificates(o.trust)
	if err != nil {
		return err
	}
	key, err := c.imageKey()
	if err != nil {
		return err
	}
	plan := o.plan
	if plan.ID = rand.Text(); o.enrol {
		if plan.Enrolment, err = key.Enrolment(trusted...); err != nil {
			return err
		}
	}
	if o.join {
		plan.Seed, err = c.seedToJoin(ctx, o)
	} else {
		plan.Seed, err = c.seedToFound(o)
	}
	if err != nil {
		return err
	}
	parsed, err := seed.Parse(plan.Seed)
	if err != nil {
		return err
	}
	plan.Owner = parsed.Owner
	for _, former := range c.home.FormerImageKeys() { // by which it knows a node that was off during a rotation
		plan.Owner.FormerImages = append(plan.Owner.FormerImages, state.PublicImageKey(former))
	}
	if o.format.chosen == "seed" {
		return installerimage.WriteSeed(f, plan.Seed)
	}
	program, err := image.Program(plan, key)
	switch {
	case err != nil:
	case o.format.chosen == "usb":
		err = installerimage.WriteUSB(f, program)
	case o.format.chosen == "iso":
		err = installerimage.WriteISO(f, program)
	default:
		_, err = f.Write(program)
	}
	return err
}

// readCertificates returns every certificate of every file, each once.
func readCertificates(paths []string) (all []*x509.Certificate, err error) {
	for _, path := range paths {
		file, err := readPEM(path)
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
	path, err := findImage(path)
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

// seedToFound notes the seed's secret in the home. All founding media of a home share it, so it does not matter which is used.
func (c *cli) seedToFound(o *mediaOptions) ([]byte, error) {
	settings, err := readConfig(o.config)
	if err != nil {
		return nil, err
	}
	unlock, err := c.home.Lock()
	if err != nil {
		return nil, err
	}
	defer unlock()
	cluster, err := c.home.Cluster()
	if err == nil && !cluster.Awaited() {
		return nil, fmt.Errorf("%s already holds a cluster; add to it with --join, or use another --context", c.home)
	} else if err != nil && !errors.Is(err, state.ErrNoCluster) {
		return nil, err
	}
	name := o.name
	if !slices.ContainsFunc(settings.Nodes, func(n config.Node) bool { return n.Match != config.Machine{} }) {
		name = cmp.Or(name, firstController)
	}
	cluster.Secret = cmp.Or(cluster.Secret, rand.Text())
	encoded, err := c.foundingSeed(name, cluster.Secret, settings)
	if err != nil {
		return nil, err
	}
	return encoded, c.home.Save(cluster)
}

// seedToJoin carries the network settings of the configuration in force, so that a machine needs no DHCP to join.
func (c *cli) seedToJoin(ctx context.Context, o *mediaOptions) ([]byte, error) {
	var settings *config.File
	if err := c.onController(ctx, bounded(func(ctx context.Context, s *session) error {
		reply, err := s.Cluster().GetConfig(ctx, &nodev1.GetConfigRequest{})
		if err == nil {
			settings, err = config.ParseStored("the cluster's configuration", []byte(reply.GetText()))
		}
		return err
	})); err != nil {
		return nil, err
	}
	networks := config.File{Cluster: settings.Cluster.Fixed()}
	networks.Cluster.Network = settings.Settings("", o.group).Network
	for _, n := range settings.Nodes {
		own := config.Node{Name: n.Name, Match: n.Match}
		own.Network = settings.Settings(n.Name, o.group).Network
		networks.Nodes = append(networks.Nodes, own)
	}
	invitation, err := c.invite(ctx, o.roles, o.group, o.ttl, o.uses)
	if err != nil {
		return nil, err
	}
	return c.joiningSeed(o.name, rand.Text(), invitation, networks)
}
