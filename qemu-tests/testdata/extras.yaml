packages: [qemu-guest-agent]
programs: [/usr/sbin/qemu-ga]
services:
  - name: guest-agent
    command: [/usr/bin/qemu-ga, --path, /dev/virtio-ports/org.qemu.guest_agent.0, --statedir, /run]
