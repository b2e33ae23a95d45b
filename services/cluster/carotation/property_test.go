package carotation

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/keelson-os/keelson/api/config"
	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/services/cluster/membership"
	"github.com/keelson-os/keelson/services/node/identity"
)

// A modelNode is what one node holds. Only a controller has secrets.
type modelNode struct {
	certificate pki.Certificate
	trust       *pki.CA
	secrets     *pki.Secrets
}

// A model is a cluster in a rotation, with cas in the place of etcd.
type model struct {
	*rapid.T
	list  membership.List
	cas   pki.Set
	nodes map[string]*modelNode
}

func newModel(t *rapid.T, controllers int) *model {
	key := pki.NewClusterKey()
	m := &model{T: t, cas: must(pki.Set{}.With(pki.Keyring{key}, pki.Node, pki.Etcd)), nodes: map[string]*modelNode{}}
	m.list.Members = map[string]*membership.Member{}
	for i := range controllers {
		name := fmt.Sprint("c", i)
		secrets := &pki.Secrets{ClusterKey: key, CAs: m.cas}
		member := m.add(name, secrets)
		member.Roles, member.EtcdID, member.Voter = []string{config.Controller}, name, true
		m.nodes[name].secrets = secrets
	}
	return m
}

// add admits a node through the controller with these secrets.
func (m *model) add(name string, signer *pki.Secrets) *membership.Member {
	ca := must(signer.CA(pki.Node))
	node := &modelNode{certificate: must(ca.Issue(identity.Request(name))), trust: ca}
	step := m.list.Keys.Rotation.Step
	for _, controller := range m.list.Voters() {
		step = min(step, controller.Step)
	}
	member := &membership.Member{Name: name, Key: node.certificate.Certificate.RawSubjectPublicKeyInfo, Step: step}
	m.nodes[name], m.list.Members[name] = node, member
	return member
}

func (m *model) anyController() *pki.Secrets {
	return m.nodes[rapid.SampledFrom(m.list.Voters()).Draw(m.T, "controller").Name].secrets
}

// takeStep has a node save the step. It may lose power before it reports, and then takes the step again.
func (m *model) takeStep(name string) {
	node, rotation := m.nodes[name], m.list.Keys.Rotation
	signer := node.secrets
	if signer == nil {
		signer = m.anyController()
	} else {
		*signer = must(secretsAt(rotation, *signer, m.cas, name, node.certificate.Key))
	}
	node.trust = must(signer.CA(pki.Node))
	node.certificate = must(node.trust.IssueFor(identity.Request(name), node.certificate.Key))
	if rapid.IntRange(0, 5).Draw(m.T, "power") != 3 {
		m.list.Members[name].Step = rotation.Step
	}
}

func (m *model) advance() {
	next := nextStage(m.list.Keys.Rotation)
	if next.Stage != "" {
		m.cas = must(casAt(next.Stage, m.cas, m.anyController().Keys()))
	}
	m.list.Keys.Rotation = next
}

// check holds at every moment: all nodes trust each other, and every controller can open what any other seals.
func (m *model) check() {
	for name, node := range m.nodes {
		for other, peer := range m.nodes {
			signedByIt := func(ca *x509.Certificate) bool {
				return bytes.Equal(ca.SubjectKeyId, peer.certificate.Certificate.AuthorityKeyId)
			}
			if !slices.ContainsFunc(node.trust.Trusted, signedByIt) {
				m.Fatalf("in the stage %q, %s does not trust %s", m.list.Keys.Rotation.Stage, name, other)
			}
			if node.secrets == nil || peer.secrets == nil {
				continue
			}
			if _, err := node.secrets.Keys().Unseal("test", must(peer.secrets.Keys().Seal("test", nil))); err != nil {
				m.Fatalf("%s cannot open what %s seals: %v", name, other, err)
			}
		}
	}
}

func TestNodesTrustEachOtherThroughoutARotationAndNotTheOldCAAfterIt(t *testing.T) {
	choices := [][]string{{ClusterKey}, {string(pki.Node)}, {ClusterKey, string(pki.Node), string(pki.Etcd)}}
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t, rapid.IntRange(1, 3).Draw(t, "controllers"))
		old, oldKeys := m.nodes["c0"].certificate.Certificate, m.nodes["c0"].secrets.Keys()
		names := rapid.SampledFrom(choices).Draw(t, "names")
		rotation, successors, err := firstStage(m.list, names, nil)
		if err != nil {
			t.Fatal(err)
		}
		m.list.Keys.Rotation, m.cas = rotation, must(m.cas.Introduce(oldKeys, successors))
		for m.list.Keys.Rotation.Stage != "" {
			switch due := m.list.Due(); {
			case len(m.nodes) < 5 && rapid.IntRange(0, 5).Draw(t, "join") == 1:
				m.add(fmt.Sprint("w", len(m.nodes)), m.anyController())
			case len(due) == 0:
				m.advance()
			default:
				m.takeStep(rapid.SampledFrom(due).Draw(t, "node"))
			}
			m.check()
		}
		for name, node := range m.nodes {
			if trustsOld := node.trust.Vouch(old) == nil; trustsOld == slices.Contains(names, string(pki.Node)) {
				t.Fatalf("after a rotation of %v, %s trusts the old CA: %t", names, name, trustsOld)
			}
			if node.secrets == nil {
				continue
			}
			if _, err := m.cas.Open(node.secrets.Keys()); err != nil || node.secrets.OtherKey != nil {
				t.Fatalf("%s still has two keys, or cannot open the CAs: %v", name, err)
			}
		}
		if _, err := m.cas.Open(oldKeys); (err == nil) == slices.Contains(names, ClusterKey) {
			t.Fatalf("after a rotation of %v, opening the CAs with the old key gives %v", names, err)
		}
	})
}
