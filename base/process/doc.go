// Package process is the one way to start a process from PID 1, and to talk to it.
//
// PID 1 inherits every orphan, so it must wait for any child, and then nothing else in it may wait at all: os/exec
// would lose exit statuses to the [Reaper].
//
// A program that is not ours is run with [Reaper.Run] or [Reaper.Start], or as a [Daemon]. Our own programs speak one
// protocol with PID 1, JSON messages on a [Link]:
//
//   - A [Child] lives as long as its service, and the two talk for all that time.
//   - A [Task] gets one request, sends one reply and exits.
//   - For its metrics or a profile, PID 1 opens a further link to a Child, through a socket that only root can reach.
//     The child answers on it even while its main work is stuck.
package process
