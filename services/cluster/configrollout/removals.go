package configrollout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/keelson-os/keelson/api/reason"
	"github.com/keelson-os/keelson/base/atomicfile"
	"github.com/keelson-os/keelson/services/cluster/kubelink"
	"github.com/keelson-os/keelson/services/cluster/membership"
)

// planTimeout leaves enough of the CLI's own timeout for the commit.
func planTimeout(proposal kubelink.Proposal) time.Duration {
	timeout := 20 * time.Second
	for _, a := range proposal.Addons {
		timeout += time.Duration(len(a.Objects)) * 10 * time.Millisecond
	}
	return timeout
}

var consentFormat = atomicfile.Format[kubelink.Consent]{Name: "keelson-consent", Version: 1}

func consentKey(number int64) string { return fmt.Sprint("/keelson/config/consents/", number) }

// consent returns what was agreed to with a revision, which may be nothing.
func (s *Store) consent(ctx context.Context, number int64) (kubelink.Consent, error) {
	reply, err := s.etcd.Get(ctx, consentKey(number))
	if err != nil {
		return kubelink.Consent{}, fmt.Errorf("read the configuration from etcd: %w", err)
	}
	if len(reply.Kvs) == 0 {
		return kubelink.Consent{}, nil
	}
	return consentFormat.Decode(reply.Kvs[0].Value)
}

func putConsent(number int64, consent kubelink.Consent) (clientv3.Op, error) {
	value, err := consentFormat.Encode(consent)
	return clientv3.OpPut(consentKey(number), string(value)), err
}

// planRemovals returns what becomes of the objects that a change drops from add-ons, and what to store with the new
// revision once the operator has agreed.
func (s *Store) planRemovals(ctx context.Context, base int64, from, to contents) (
	[]kubelink.Removal, kubelink.Consent, error,
) {
	// Some of these objects may still be waiting for an add-on to be applied.
	earlier, err := s.consent(ctx, base)
	if err != nil || from.sameAddons(to) {
		return nil, earlier, err
	}
	dropped := from.dropped(to)
	if name := controllerWithoutPlans(s.cache.View()); name != "" && len(dropped) > 0 {
		return nil, kubelink.Consent{}, membership.Refuse(membership.Denied,
			"this drops %s from an add-on, and %s runs a release that would delete it whatever it holds; "+
				`finish "keelson upgrade" first`, dropped[0], name)
	}
	proposal := kubelink.Proposal{Addons: to.outlines()}
	if len(from.manifests) > 0 {
		proposal.Base = base
	}
	removals, err := askForPlan(ctx, s.planSocket, proposal)
	if err != nil && len(dropped) > 0 {
		return nil, kubelink.Consent{}, membership.Refuse(membership.Denied,
			"this drops %s from an add-on, and Kubernetes cannot tell what would be deleted: %v; "+
				"a change that drops no object can still be applied", dropped[0], err)
	}
	if err != nil { // This may be the very change that fixes Kubernetes.
		return nil, earlier, nil //nolint:nilerr // Nothing is deleted that was not agreed to before.
	}
	return removals, consentTo(removals, from, to, earlier), nil
}

// controllerWithoutPlans returns a controller of a release that would delete without consent if it became active, or
// "" if there is none. That release cannot read pieces either.
func controllerWithoutPlans(v membership.View) string {
	for name, p := range v.Presence {
		if p.Config != 0 && !p.PlansRemovals {
			return name
		}
	}
	return ""
}

// consentTo returns what agreeing to some removals allows. Its successors are the add-ons that must be applied before
// anything is deleted: those that change, and those that an earlier deletion still waits for.
func consentTo(removals []kubelink.Removal, from, to contents, earlier kubelink.Consent) kubelink.Consent {
	var consent kubelink.Consent
	pending := false
	for _, r := range removals {
		if r.Stays == "" {
			consent.Delete = append(consent.Delete, r.Object)
			pending = pending || slices.Contains(earlier.Delete, r.Object)
		}
	}
	for _, a := range to.file.Cluster.Addons {
		changed := from.manifests[a.Name].Sum != to.manifests[a.Name].Sum
		if changed || (pending && slices.Contains(earlier.Successors, a.Name)) {
			consent.Successors = append(consent.Successors, a.Name)
		}
	}
	return consent
}

// askForPlan asks this controller's kubernetes process what a change of add-ons would delete.
func askForPlan(ctx context.Context, socket string, proposal kubelink.Proposal) ([]kubelink.Removal, error) {
	body, err := json.Marshal(proposal)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, planTimeout(proposal))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://addons/plan", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	response, err := kubelink.SocketClient(socket).Do(request)
	if err != nil {
		return nil, fmt.Errorf("the service %s does not answer (%w)", kubelink.Addons, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.500s", bytes.TrimSpace(answer))
	}
	var removals []kubelink.Removal
	err = json.Unmarshal(answer, &removals)
	return removals, err
}

// planDigest names a plan. It covers which objects are deleted, and which are released.
func planDigest(removals []kubelink.Removal) string {
	var lines []string
	for _, r := range removals {
		lines = append(lines, fmt.Sprintf("%q %q %t", r.Object.Group, r.Object, r.Stays == ""))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%.16x", sha256.Sum256([]byte(strings.Join(lines, "\n"))))
}

// checkAgreed refuses a change that would do other than its caller was shown, or delete what was not shown.
func checkAgreed(agreed string, removals []kubelink.Removal) error {
	i := slices.IndexFunc(removals, func(r kubelink.Removal) bool { return r.Stays == "" })
	switch {
	case agreed == "" && i >= 0:
		return membership.RefuseAs(membership.Denied, reason.RemovalsNotAgreed,
			"this would delete %s, and perhaps more; use the keelson command "+
				"of this release, or give the plan of a dry run as agreed_plan", removals[i].Object)
	case agreed != "" && agreed != planDigest(removals):
		return membership.RefuseAs(membership.Denied, reason.RemovalsNotAgreed,
			"the objects to delete or release have changed since they were shown; nothing was applied, so try again")
	}
	return nil
}
