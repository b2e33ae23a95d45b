// Package state is the directory in which the CLI keeps its state, called the home. A home holds one cluster.
//
//	cluster.json               a "keelson-cluster" document: see [Cluster]
//	first-addons.json          a "keelson-first-addons" document: a new cluster's add-ons, until it has them
//	first-config.json          a "keelson-first-config" document: the rest of it, if its seed was user data
//	keys/admin.pem             the user's key, whatever their role: ECDSA P-256, with a certificate that carries it
//	keys/image.pem             signs updates and boot files; RSA-2048, which all UEFI firmware takes
//	keys/image.der             its certificate
//	keys/recovery.json         a "keelson-recovery-key" document: 32 random bytes
//	keys/recovery-public.json  a "keelson-recovery-public" document: its public keys
//	keys/authorities.pem       the CAs that the home has pinned before, by which it recognises backups
//	keys/revocations.json      a "keelson-held-revocations" document: what a restore must not bring back
//	keys/image-next.json       a "keelson-next-image-key" document, while that key is being replaced
//	keys/recovery-next.json    the new recovery key, until the cluster has it
//	keys/recovery-rotation.json when the cluster took that key, until the rotation has been seen to end
//	accelerator.json           whether KVM works here
//	local/                     the machines of "keelson up": see package localcluster
//	contexts/NAME/             further homes
//	context.json               a "keelson-context" document: the name of the current one
//	cache/                     kubectl's, which may be deleted
//
// Before a key, a certificate or another cluster's file is replaced, it is copied to NAME.HASH beside it.
package state

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/keelson-os/keelson/base/atomicfile"
)

// Variable is the environment variable that names the directory.
const Variable = "KEELSON_HOME"

// A Home is the absolute path of the directory.
type Home string

// Find returns the home that the environment names. It need not exist.
func Find() (Home, error) {
	dir := os.Getenv(Variable)
	if dir == "" {
		config, err := os.UserConfigDir()
		if err != nil {
			return "", fmt.Errorf("%w; set %s", err, Variable)
		}
		dir = filepath.Join(config, "keelson")
	}
	dir, err := filepath.Abs(dir)
	return Home(dir), err
}

// Path returns the path of something in the home.
func (h Home) Path(name string) string { return filepath.Join(string(h), name) }

// Lock creates the home, and keeps other commands from changing it.
func (h Home) Lock() (unlock func(), err error) {
	if err := os.MkdirAll(string(h), 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(string(h))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		dir.Close()
		return nil, fmt.Errorf("another keelson command is changing %s: %w", h, err)
	}
	return func() { dir.Close() }, nil
}

const clusterFile = "cluster.json"

var clusterFormat = atomicfile.Format[Cluster]{Name: "keelson-cluster", Version: 1}

// ErrNoCluster is returned for a home without a cluster.
var ErrNoCluster = errors.New("there is no cluster")

// Cluster returns the home's cluster.
func (h Home) Cluster() (Cluster, error) {
	c, err := load(clusterFormat, h.Path(clusterFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf(`%w in %s; start one with "keelson up"`, ErrNoCluster, h)
	}
	return c, err
}

// Save stores the home's cluster.
func (h Home) Save(c Cluster) error {
	if c.SecretExposed && c.CAs != "" {
		// Whoever has read the old one could pose as a node. This one is in no seed.
		c.Secret, c.SecretExposed = rand.Text(), false
	}
	if err := h.rememberCAs(c.CAs); err != nil {
		return err
	}
	return clusterFormat.Save(h.Path(clusterFile), c)
}

// AccessFormat is that of the file with which a user finds and recognises a cluster.
var AccessFormat = atomicfile.Format[Cluster]{Name: "keelson-access", Version: 1}

// ParseAccess reads the text of the named file, which is in [AccessFormat].
func ParseAccess(name string, text []byte) (Cluster, error) { return decode(AccessFormat, name, text) }

// Begin gives a cluster to a home that has none, under the lock.
// A user who logs in again gets the new addresses, and keeps the secrets of the nodes that they adopted.
func (h Home) Begin(c Cluster) error {
	unlock, err := h.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	old, err := h.Cluster()
	if err != nil && !errors.Is(err, ErrNoCluster) {
		return err
	}
	if err == nil && (old.Secret != "" || old.CAs != c.CAs) {
		return fmt.Errorf("%s already holds a cluster; use another --context", h)
	}
	for _, known := range old.Nodes {
		if known.Secret == "" {
			continue
		}
		if listed := c.Node(known.Name); listed.NodeAPI != "" {
			known.NodeAPI, known.Kubernetes, known.Reach = listed.NodeAPI, listed.Kubernetes, listed.Reach
		}
		c.Put(known)
	}
	return h.Save(c)
}

// Replace stores a new cluster, and keeps a copy of the file of any earlier one. The caller holds the lock.
func (h Home) Replace(c Cluster) error {
	if err := keepCopy(h.Path(clusterFile)); err != nil {
		return err
	}
	return h.Save(c)
}

// Edit changes the home's cluster, under the lock.
func (h Home) Edit(change func(*Cluster)) error {
	unlock, err := h.Lock()
	if err != nil {
		return err
	}
	defer unlock()
	c, err := h.Cluster()
	if err != nil {
		return err
	}
	change(&c)
	return h.Save(c)
}

// Forget removes the cluster. The owner's keys stay.
func (h Home) Forget() error {
	if err := h.rememberCAs(""); err != nil {
		return err
	}
	paths := append(h.caches(), h.Path(clusterFile), h.Path(recoveryRotationFile))
	paths = append(paths, h.Path(firstAddonsFile), h.Path(firstConfigFile))
	for _, path := range paths {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	return nil
}

// caches returns what kubectl has left in cache/. The home may be any directory, so the rest may be the user's.
func (h Home) caches() (paths []string) {
	entries, _ := os.ReadDir(h.Path("cache")) // there may be none
	for _, entry := range entries {
		if name := entry.Name(); name == "discovery" || name == "http" || strings.HasPrefix(name, "kubeconfig-") {
			paths = append(paths, h.Path("cache/"+name))
		}
	}
	return paths
}
