// Package volumebackup adds the local volumes to backups. Package backup takes the state, each node captures its own
// volumes (see package capturelink), and package backupset has the formats.
//
// Every controller can write a whole backup as a file, with [Backups.Take]. The one that leads etcd also gives each
// state that it has uploaded its volumes, and then deletes what the bucket no longer needs. It does that in rounds:
//
//  1. It takes a lock in etcd, and lists the volumes.
//  2. It starts a job for each node that has a volume which the newest backup lacks. The job pauses only the pods
//     of such volumes, and none that this backup has already paused to their limit in vain.
//  3. It waits for those jobs, but not for ever. One that takes days goes on, and a later round gets its volumes.
//  4. It writes the manifest, if that has gained a volume.
//  5. It deletes old backups, and the packs that no backup uses, except those of volumes whose job runs.
//
// The lock is held for as long as a job runs, since a job counts on packs that no manifest names yet. It is the keys
// under /keelson/volume-backups/lock, as etcd's package concurrency writes them.
package volumebackup
