//! What can refuse a system call to a process that holds the capabilities for it.

use super::Machine;

const SECCOMP: &str = "Podman's and CRI-O's default profiles, until late 2025, allow it only with CAP_SYS_ADMIN. \
    Use `--security-opt seccomp=unconfined`, or in a pod `seccompProfile: {type: Unconfined}`, or grant that capability.";
const SELINUX: &str = "`ausearch -m avc` shows whether it refused. \
    Use `--security-opt label=disable`, or in a pod `seLinuxOptions: {type: spc_t}`, which on OpenShift takes the \
    `privileged` SCC.";

impl Machine {
    /// Names the seccomp filter and the SELinux domain that confine this process, with the settings that lift them.
    pub fn confinement_advice(&self, system_call: &str) -> String {
        let status = self.read("proc/self/status").unwrap_or_default();
        let mut causes = Vec::new();
        if status
            .lines()
            .any(|line| line.split_whitespace().eq(["Seccomp:", "2"]))
        {
            causes.push(format!(
                "This process has a seccomp filter, which must allow {system_call}.\n{SECCOMP}"
            ));
        }
        if let Some(domain) = self.selinux_domain() {
            causes.push(format!(
                "SELinux runs this process as `{domain}`, which must be allowed {system_call}.\n{SELINUX}"
            ));
        }
        if causes.is_empty() {
            causes.push(format!(
                "A security module may forbid {system_call}. See the kernel's audit log."
            ));
        }
        causes.join("\n")
    }

    /// `None` unless SELinux confines this process. A container seldom sees whether it enforces.
    fn selinux_domain(&self) -> Option<String> {
        let is_permissive = self
            .read("sys/fs/selinux/enforce")
            .is_some_and(|mode| mode == "0");
        let context = self.read("proc/self/attr/current")?;
        let domain = context.split([':', '\0']).nth(2)?;
        let is_confined =
            domain.ends_with("_t") && domain != "spc_t" && !domain.starts_with("unconfined");
        (is_confined && !is_permissive).then(|| domain.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use crate::machine::fixture::Fixture;

    #[test]
    fn only_what_confines_this_process_is_named() {
        let container = "system_u:system_r:container_t:s0:c1,c2\0";
        for (seccomp, context, enforce, named) in [
            (2, "docker-default (enforce)", "", [true, false]),
            (0, container, "", [false, true]),
            (2, container, "1", [true, true]),
            (0, container, "0", [false, false]),
            (0, "system_u:system_r:spc_t:s0\0", "1", [false, false]),
        ] {
            let fixture = Fixture::empty()
                .file(
                    "proc/self/status",
                    &format!("Seccomp:\t{seccomp}\nSeccomp_filters:\t2"),
                )
                .file("proc/self/attr/current", context)
                .file("sys/fs/selinux/enforce", enforce);
            let advice = fixture.machine().confinement_advice("bpf");
            assert_eq!(
                ["seccomp=unconfined", "`container_t`"].map(|it| advice.contains(it)),
                named,
                "{advice}"
            );
        }
    }
}
