// Package volumecapture copies a node's local volumes for a backup, when a controller asks for that.
//
// A child process reads the volumes, with package snapshot, and writes the frames of package capturelink. PID 1 passes
// those on to the controller, one frame at a time. The child lives for one capture, and a node runs one at a time.
//
// Volumes that share a pod form a group, and a group is captured at one instant. For that the child asks PID 1 to
// pause the group's pods. PID 1 freezes their cgroups, or in namespaces stops their processes. It resumes them when the
// child asks or ends, when the controller hangs up, when the service stops, and in any case when the pause's time is
// up. None of that waits for the child or for the network. What is paused is written down first, and the service
// resumes all that is written down whenever it starts.
//
// A pause has held only if its time was not up, and nothing of a pod that uses the volumes ran meanwhile. The child
// learns that when it asks to resume. Pods are found in the kubelet's and containerd's directories, so a capture needs
// neither process. A pod that reaches a volume through a hostPath is not paused.
package volumecapture
