# The configuration of the cpucache service. After a change:
#
#   sudo systemctl reload cpucache
#
# share/doc/cpucache/config.example.yaml, under /usr or /usr/local, shows every key. All users can read this file, so
# keep secrets in /etc/default/cpucache.

# A process belongs to the first entry that matches it, so add yours above this one.
targets:
  # Every process, in a target named after it.
  - name: "{{comm}}"
    cgroup: /
