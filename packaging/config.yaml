# The configuration of the cpucache service. After a change:
#
#   sudo systemctl reload cpucache
#
# share/doc/cpucache/config.example.yaml, under /usr or /usr/local, shows every key. All users can read this file, so
# keep secrets in /etc/default/cpucache.

# A process belongs to the first entry that matches it, so add yours above this one.
targets:
  # Each systemd service, with all its processes.
  - name: "{{unit}}"
    unit: "*.service"
    except: {unit: "user@*"}
  # Each Docker, Podman or LXC container.
  - name: "{{container}}"
    cgroup: [/system.slice/docker-*, /machine.slice/libpod-*, /lxc.payload.*]
    except: {unit: "libpod-conmon-*"}
  # Every other process, in a target named after it.
  - name: "{{comm}}"
    cgroup: /
