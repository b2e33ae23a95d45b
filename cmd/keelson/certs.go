package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	nodev1 "github.com/keelson-os/keelson/api/node/v1"
	"github.com/keelson-os/keelson/base/pki"
)

type certificateRow struct {
	Node    string `json:"node"`
	Name    string `json:"name"`
	Subject string `json:"subject"`
	Issuer  string `json:"issuer"`
	// Expires is null for one that never ends.
	Expires     *time.Time `json:"expires"`
	Authority   bool       `json:"authority"`
	Fingerprint string     `json:"fingerprint"`
}

func (r certificateRow) cells() []string {
	expires := "never"
	if r.Expires != nil {
		expires = r.Expires.Format(time.RFC3339)
	}
	return []string{r.Node, r.Name, r.Subject, r.Issuer, expires}
}

func (c *cli) certs() *cobra.Command {
	list := report(
		"list",
		"List every node's certificates",
		"NODE NAME SUBJECT ISSUER EXPIRES",
		func(ctx context.Context, _ []string) (rows []certificateRow, err error) {
			err = c.onEach(ctx, bounded(func(ctx context.Context, s *session) error {
				reply, err := s.ListCertificates(ctx, &nodev1.ListCertificatesRequest{})
				for _, x := range reply.GetCertificates() {
					row := certificateRow{
						s.node.Name,
						x.GetName(),
						x.GetSubject(),
						x.GetIssuer(),
						nil,
						x.GetAuthority(),
						x.GetFingerprint(),
					}
					if x.GetExpires() != nil {
						row.Expires = new(x.GetExpires().AsTime())
					}
					rows = append(rows, row)
				}
				return err
			}))
			return rows, err
		},
	)
	return group(
		&cobra.Command{Use: "certs", Short: "List certificates, and replace the cluster's roots"},
		list,
		c.rotate(),
	)
}

func (c *cli) rotate() *cobra.Command {
	all := []string{"cluster-key"}
	for _, name := range pki.Names() {
		all = append(all, string(name))
	}
	var authority string
	var noWait bool
	timeout := 2 * time.Hour
	cmd := command(
		"rotate [ROOT...]",
		"Replace roots, by default all: "+strings.Join(all, ", "),
		func(ctx context.Context, roots []string) (err error) {
			request := &nodev1.RotateRootsRequest{Roots: strings.Fields(strings.ToLower(strings.Join(roots, " ")))}
			if i := slices.IndexFunc(
				request.Roots,
				func(root string) bool { return !slices.Contains(all, root) },
			); i >= 0 {
				return fmt.Errorf("there is no root %q; there are: %s", request.Roots[i], strings.Join(all, ", "))
			} else if len(
				roots,
			) == 0 {
				request.Roots = all
			}
			if authority != "" {
				if request.Authority, err = readAuthority(authority); err != nil {
					return err
				}
			}
			step, err := c.beginRotation(ctx, request, len(roots) == 0 && authority == "")
			if err != nil || noWait {
				return err
			}
			return c.followRotation(ctx, step, timeout)
		},
	)
	cmd.Args, cmd.ValidArgs = cobra.ArbitraryArgs, all
	cmd.Flags().
		StringVar(&authority, "authority", "", "a PEM file with the next Kubernetes authority: an intermediate of your own, its key, and those above it")
	cmd.Flags().BoolVar(&noWait, "no-wait", false, "return once it has begun")
	cmd.Flags().Var((*duration)(&timeout), "timeout", "how long to wait; the rotation goes on regardless")
	return cmd
}

// readAuthority returns an operator's intermediate in the one form that nodes take, having checked it as they will.
func readAuthority(path string) ([]byte, error) {
	file, err := readPEM(path)
	if err != nil {
		return nil, err
	}
	key, err := file.P256Key()
	if err != nil {
		return nil, err
	}
	chain, err := file.ChainOf(key)
	if err != nil {
		return nil, err
	}
	text, err := pki.Certificate{Certificate: chain[0], Key: key, Chain: chain[1:]}.PEM()
	if err != nil {
		return nil, err
	}
	if _, err := pki.Intermediate(text); err != nil {
		return nil, fmt.Errorf("%s: the authority is not usable: %w", inputName(path), err)
	}
	return text, nil
}

// beginRotation takes up one that is under way, unless that is of other roots than were named.
func (c *cli) beginRotation(
	ctx context.Context,
	request *nodev1.RotateRootsRequest,
	unnamed bool,
) (step int64, err error) {
	err = c.onController(ctx, func(ctx context.Context, s *session) error {
		if r := s.status.GetRotation(); r.GetStage() != "" &&
			(unnamed || request.Authority == nil && slices.Equal(r.GetRoots(), slices.Sorted(slices.Values(request.Roots)))) {
			progress("A rotation of " + strings.Join(r.GetRoots(), ", ") + " is under way.")
			step = r.GetStep()
			return nil
		}
		if err := c.confirm(
			ctx,
			"voids all that the old roots have signed, such as fixed kubeconfigs and tokens, and restarts each controller's etcd and Kubernetes three times",
		); err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		reply, err := s.Cluster().RotateRoots(ctx, request)
		step = reply.GetStep()
		return err
	})
	return step, err
}

func (c *cli) followRotation(ctx context.Context, step int64, timeout time.Duration) error {
	waiting, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	said := ""
	for ok := true; ok; ok = pause(waiting) {
		var r *nodev1.Rotation
		err := c.onController(waiting, func(_ context.Context, s *session) error {
			r = s.status.GetRotation()
			return nil
		})
		if revoked(err) {
			return fmt.Errorf("the rotation goes on, and cannot be followed: %w", err)
		}
		if err != nil || r.GetStep() < step {
			continue
		}
		if r.GetStage() == "" {
			progress("The roots are replaced.")
			return nil
		}
		now := cmp.Or(r.GetDetail(), "finishing the stage")
		if away := r.GetHeldUpBy(); len(away) > 0 {
			now = "held up by " + strings.Join(away, ", ") + ", which is out of touch: bring it back, or remove it"
		} else if due := r.GetWaitsFor(); len(due) > 0 {
			now = "waiting for " + strings.Join(due, ", ")
		}
		if now = fmt.Sprintf("%s: %.500s", r.GetStage(), now); now != said {
			said = now
			progress(now)
		}
	}
	if ctx.Err() != nil {
		progress("The rotation goes on, and restarts services on its way. Run this again to follow it.")
	}
	return cmp.Or(ctx.Err(), errors.New("the rotation is not done after "+brief(timeout)+", and goes on; "+said))
}
