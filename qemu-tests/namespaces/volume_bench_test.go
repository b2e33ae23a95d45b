package namespaces

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/keelson-os/keelson/base/layout"
	"github.com/keelson-os/keelson/base/retry"
	"github.com/keelson-os/keelson/cli/localcluster"
	"github.com/keelson-os/keelson/qemu-tests/backupcheck"
	"github.com/keelson-os/keelson/qemu-tests/rig"
)

// benchBucket is on the node's own loopback, so that the virtual LAN's speed does not hide that of either program.
const benchBucket = "127.0.0.1:8333"

// A backupBench has one volume, which Keelson and restic back up to one server.
type backupBench struct {
	backupcheck.Cluster
	node   rig.Inside
	files  sampleFiles
	restic func(args ...string)
}

// A backupStep changes the files before a backup.
type backupStep struct {
	name   string
	change func(testing.TB)
	// compared says that restic takes one too.
	compared bool
}

// BenchmarkVolumeBackups compares backups to a bucket with those of Debian's restic.
func BenchmarkVolumeBackups(b *testing.B) {
	v := newBackupBench(b)
	v.measure(b, []backupStep{
		{"The first", v.files.create, true},
		{"After a change of 1%", v.files.change, true},
		{"After 1% of the large files' pages", v.files.scatter, true},
	})
}

// BenchmarkTwoMillionFiles shows whether the node's memory and the pause grow with their number.
func BenchmarkTwoMillionFiles(b *testing.B) {
	v := newBackupBench(b)
	b.Cleanup(func() { os.RemoveAll(string(v.files)) }) // That takes longer than a command may.
	v.measure(b, []backupStep{
		{"The first", v.files.create, false},
		{"With ten times the files", v.files.multiply, false},
		{"Those, after a change of 1%", v.files.change, false},
	})
}

func (v backupBench) measure(b *testing.B, steps []backupStep) {
	fmt.Println("\n| Backup | Keelson, s | restic, s | Keelson, MiB | restic, MiB | More memory, MiB | Pause |")
	fmt.Println("|---|---|---|---|---|---|---|")
	for _, step := range steps {
		step.change(b)
		began := time.Now()
		ours, growth := v.backUp(b)
		pause := v.longestPause(b, began)
		seconds, uploaded := "", ""
		if step.compared {
			tally, began := v.Bucket.Count(), time.Now()
			v.restic("backup", string(v.files))
			seconds, uploaded = fmt.Sprintf("%.1f", time.Since(began).Seconds()), mebibytes(tally().Uploaded)
		}
		fmt.Printf("| %s | %.1f | %s | %s | %s | %s | %s |\n", step.name, ours.Finished.Sub(ours.Began).Seconds(),
			seconds, mebibytes(ours.Uploaded), uploaded, mebibytes(growth), pause)
	}
}

func mebibytes(n int64) string { return fmt.Sprintf("%.1f", float64(n)/(1<<20)) }

func newBackupBench(b *testing.B) backupBench {
	restic := filepath.Join(rig.Debian(b, "restic"), "usr/bin/restic")
	c := rig.New(b, localcluster.Namespaces)
	c.Run(b, c.Up()...)
	v := backupBench{node: c.Inside(b, rig.Node)}
	var listener net.Listener
	err := v.node.Network().Do(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(b.Context(), "tcp", benchBucket)
		return err
	})
	if err != nil {
		b.Fatal(err)
	}
	v.Cluster = backupcheck.Cluster{Cluster: c, Bucket: backupcheck.NewBucket(b, listener, benchBucket, c.Patience)}
	v.ImportWitness(b)
	c.Claim(b, "files", "4Gi", "")
	c.RunPod(b, rig.Pod{Name: "counter", Claim: "files", Script: "exec witness count /data"})
	v.files = sampleFiles(v.node.Stored(layout.Volumes, c.VolumeOf(b, "files")))

	home := b.TempDir()
	v.restic = func(args ...string) {
		cmd := exec.CommandContext(b.Context(), restic, append(args, "--quiet")...)
		cmd.Env = []string{
			"HOME=" + home, "RESTIC_PASSWORD=unused", "RESTIC_REPOSITORY=s3:http://" + benchBucket + "/backups/restic",
			"AWS_ACCESS_KEY_ID=tests", "AWS_SECRET_ACCESS_KEY=" + rig.S3Secret,
		}
		cmd.Stderr = b.Output()
		if err := v.node.Network().Do(cmd.Run); err != nil {
			b.Fatal(err)
		}
	}
	v.restic("init")
	return v
}

// backUp has the schedule make one backup. It returns by how much the node's memory grew at the most.
func (v backupBench) backUp(b *testing.B) (backupcheck.Tally, int64) {
	v.node.Own(b)
	syscall.Sync()
	before, tally, peak := v.memory(b), v.Bucket.Count(), make(chan int64, 1)
	go func() {
		var most int64
		for tally().Finished.IsZero() && retry.Sleep(b.Context(), 500*time.Millisecond) {
			most = max(most, v.memory(b))
		}
		peak <- most
	}()
	v.Schedule(b, "every: 10s")
	var growth int64
	select {
	case most := <-peak:
		growth = most - before
	case <-time.After(20 * time.Minute):
		b.Fatal("the backup does not finish")
	}
	v.Schedule(b, "off: true")
	all := v.Bucket.Finished()
	v.Run(b, "backups", "verify", all[len(all)-1].Name, "--s3", v.Bucket.File)
	return tally(), growth
}

var pssLine = regexp.MustCompile(`(?m)^Pss: +(\d+) kB`)

// memory returns the PSS of all the node's processes.
func (v backupBench) memory(b *testing.B) (total int64) {
	for _, pid := range v.node.Processes() {
		report, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid)) // It may have ended.
		if match := pssLine.FindSubmatch(report); match != nil {
			kib, _ := strconv.ParseInt(string(match[1]), 10, 64) // The pattern matched digits.
			total += kib << 10
		}
	}
	if total == 0 {
		b.Error("the node's memory cannot be read")
	}
	return total
}

// longestPause is as the pod has felt it. It notices none under 200 ms.
func (v backupBench) longestPause(b *testing.B, since time.Time) string {
	var longest time.Duration
	for line := range strings.Lines(v.Kubectl(b, "logs", "counter", "--since-time", since.Format(time.RFC3339))) {
		words := strings.Fields(line)
		longest = max(longest, must[time.Duration](b)(time.ParseDuration(words[len(words)-1])))
	}
	if longest == 0 {
		return "under 200ms"
	}
	return longest.String()
}
