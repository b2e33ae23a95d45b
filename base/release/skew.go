package release

import (
	"errors"
	"fmt"
)

// maxKubeletLag is how many minor versions Kubernetes lets a kubelet be behind an apiserver.
const maxKubeletLag = 3

// OrFirst returns r, unless that is empty. Only a node of the first release does not say what it runs.
func (r Release) OrFirst() Release {
	if r == (Release{}) {
		return Release{KubernetesVersion: "v1.37.2", Stored: 1}
	}
	return r
}

// Describe names the release in a message. The versions may come from another machine, and so are cut short.
func (r Release) Describe() string {
	if r.Version == "" {
		return fmt.Sprintf("Kubernetes %.40s", r.KubernetesVersion)
	}
	return fmt.Sprintf("Keelson %.40s with Kubernetes %.40s", r.Version, r.KubernetesVersion)
}

// ahead returns by how many minor versions of Kubernetes r is ahead of other.
func (r Release) ahead(other Release) (int, error) {
	own, err := r.Minor()
	if err != nil {
		return 0, err
	}
	theirs, err := other.Minor()
	return own - theirs, err
}

// Behind reports whether r has an earlier minor version of Kubernetes than other.
func (r Release) Behind(other Release) bool {
	ahead, err := r.ahead(other)
	return err == nil && ahead < 0
}

// CheckWorker applies Kubernetes' policy on version skew to a worker that is to use a controller which runs r.
func (r Release) CheckWorker(worker Release) error {
	ahead, err := worker.ahead(r)
	switch {
	case err != nil:
		return err
	case ahead > 0:
		return errors.New("a worker's Kubernetes may not be newer than a controller's")
	case ahead < -maxKubeletLag:
		return fmt.Errorf("a worker's Kubernetes may be at most %d minor versions behind a controller's", maxKubeletLag)
	default:
		return nil
	}
}

// CheckController reports whether a new controller may join one that runs r. It gets a copy of all that r has stored,
// so the rules are those of [Release.CheckNext].
func (r Release) CheckController(joining Release) error {
	ahead, err := joining.ahead(r)
	switch {
	case err != nil:
		return err
	case ahead > 1:
		return errors.New("controllers' Kubernetes may differ by only one minor version")
	case ahead < 0 || joining.Stored < r.Stored:
		return errors.New("a controller cannot be trusted to open what a later release has stored")
	default:
		return nil
	}
}
