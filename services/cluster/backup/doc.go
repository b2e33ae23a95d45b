// Package backup takes backups of etcd: on a schedule, when asked, and before etcd's data is erased.
// Package backupfile has the format of the files, and package volumebackup adds the local volumes.
//
// A [Source] backs up a running etcd, and [Schedule] is the service that does so regularly. The code in keep.go backs
// up data on which no etcd runs. Every backup is read back before it gets its name.
//
// Retention deletes only the scheduled backups of the cluster's present life, which began at its bootstrap or at its
// last restore or recovery. Two keys in etcd name that life:
//
//	/keelson/id     a "keelson-id" document with the cluster's [backupfile.Header.ID]
//	/keelson/epoch  a "keelson-epoch" document with its [backupfile.Header.Epoch], made anew in each recovery epoch
package backup
