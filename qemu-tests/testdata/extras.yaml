packages: [qemu-guest-agent, open-iscsi]            # Debian's. Only what `programs` names is taken from them.
programs: [/usr/sbin/qemu-ga, /usr/sbin/iscsid]     # each goes to /usr/bin, with its libraries
files: {/etc/iscsid.conf: iscsid.conf}              # from the host, relative to this file
links: {/etc/iscsi: /var/lib/iscsi}                 # for what differs between nodes
services:
  - name: guest-agent
    command: [/usr/bin/qemu-ga, --path, /dev/virtio-ports/org.qemu.guest_agent.0, --statedir, /run]
  - name: iscsid
    command: [/usr/bin/iscsid, --foreground, --config, /etc/iscsid.conf]
    environment: [LANG=C]
    folders: [/var/lib/iscsi]                       # made before it starts
