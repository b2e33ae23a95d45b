package main

import (
	"testing"

	"github.com/keelson-os/keelson/base/pki"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/cli/state"
	"github.com/keelson-os/keelson/storage/backupfile"
)

func TestARestoreIsolatesALocalClusterUnlessTheBackupIsItsOwn(t *testing.T) {
	signer, err := pki.NewCA("node")
	if err != nil {
		t.Fatal(err)
	}
	remote, withMachine := &cli{home: state.Home(t.TempDir())}, &cli{home: state.Home(t.TempDir())}
	local, err := localcluster.Create(
		t.Context(),
		withMachine.home.Path(localDir),
		"",
		localcluster.Settings{},
		localcluster.Plan{Name: firstController},
	)
	if err != nil {
		t.Fatal(err)
	}
	address := local.Machines[0].NodeAPI.String()
	byDefault := remote.restore().Flag("isolated").DefValue == "true"
	other, own := state.Cluster{Local: true}, state.Cluster{Local: true, CAs: string(signer.Bundle())}
	for name, c := range map[string]struct {
		cli                  *cli
		cluster              state.Cluster
		place                []string
		absent, optOut, want bool
	}{
		"a new local machine":          {cli: remote, absent: true, want: true},
		"the same, with the flag off":  {cli: remote, absent: true, optOut: true},
		"a new machine elsewhere":      {cli: remote, absent: true, place: []string{"192.0.2.9"}},
		"a cluster that is not local":  {cli: remote},
		"another local cluster":        {cli: withMachine, cluster: other, want: true},
		"the same, with the flag":      {cli: withMachine, cluster: other, optOut: true},
		"the same, by its address":     {cli: withMachine, cluster: other, place: []string{address}, want: true},
		"a machine that is not of it":  {cli: withMachine, cluster: other, place: []string{"192.0.2.9"}},
		"a local cluster's own backup": {cli: withMachine, cluster: own},
	} {
		r := restore{
			cli:      c.cli,
			Reader:   &backupfile.Reader{Signer: signer.Certificate},
			isolated: byDefault && !c.optOut,
		}
		if got := r.isolates(c.cluster, c.absent, c.place); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
