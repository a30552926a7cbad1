//! Reads a pod's uid and a container's id out of a cgroup path.

/// What the systemd driver, and CRI-O and Podman on cgroupfs, put before a container's id.
const RUNTIME_PREFIXES: [&str; 6] = [
    "cri-containerd-",
    "crio-",
    "docker-",
    "libpod-payload-",
    "libpod-",
    "nerdctl-",
];

/// The pod and container that a cgroup lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub pod_uid: Option<String>,
    pub container_id: Option<String>,
}

impl Placement {
    /// The outermost pod wins, and the outermost container in it: what a container nests inside itself is its own.
    pub fn of(path: &str) -> Self {
        // containerd on cgroupfs, told by the kubelet to use systemd, joins its parts with colons.
        let mut components = path.split(['/', ':']);
        let everything = components.clone();
        let pod_uid = components.find_map(pod_uid);
        let mut candidates = if pod_uid.is_some() {
            components
        } else {
            everything
        };
        Self {
            pod_uid,
            container_id: candidates.find_map(container_id).map(str::to_owned),
        }
    }

    /// Orders the placements that a process has in different hierarchies.
    pub fn detail(&self) -> (bool, bool) {
        (self.pod_uid.is_some(), self.container_id.is_some())
    }

    pub fn short_id(&self) -> Option<&str> {
        self.container_id.as_deref().map(|id| &id[..12])
    }
}

fn pod_uid(component: &str) -> Option<String> {
    let uid = match component.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => component.strip_prefix("pod")?,
    };
    let uid = uid.replace('_', "-");
    // A static pod's uid is a bare hash.
    (matches!(uid.len(), 32 | 36) && uid.split('-').all(is_hex)).then_some(uid)
}

fn container_id(component: &str) -> Option<&str> {
    let name = component.strip_suffix(".scope").unwrap_or(component);
    let id = RUNTIME_PREFIXES
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name);
    (id.len() == 64 && is_hex(id)).then_some(id)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
    const UID: &str = "5e1b7c2a-90aa-4c1e-8a52-3f0d6b7e9c14";

    fn place(pattern: &str) -> (Option<String>, Option<String>) {
        let path = pattern
            .replace("{id}", ID)
            .replace("{uid}", UID)
            .replace("{u_id}", &UID.replace('-', "_"));
        let Placement {
            pod_uid,
            container_id,
        } = Placement::of(&path.replace("{other}", &"f".repeat(64)));
        (pod_uid, container_id)
    }

    #[test]
    fn pods_are_found_under_every_runtime_and_driver() {
        for path in [
            "/kubepods/burstable/pod{uid}/{id}",
            "/kubepods/pod{uid}/crio-{id}",
            "/kubepods.slice/kubepods-pod{u_id}.slice/cri-containerd-{id}.scope",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{u_id}.slice/crio-{id}.scope/container",
            "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{u_id}.slice/docker-{id}.scope",
            "/system.slice/containerd.service/kubepods-burstable-pod{u_id}.slice:cri-containerd:{id}",
            "/docker/{other}/kubelet.slice/kubelet-kubepods-pod{u_id}.slice/cri-containerd-{id}.scope",
            "/kubepods/pod{uid}/{id}/docker/{other}",
        ] {
            assert_eq!(place(path), (Some(UID.into()), Some(ID.into())), "{path}");
        }
    }

    #[test]
    fn containers_are_found_outside_kubernetes() {
        for path in [
            "/docker/{id}",
            "/default/{id}",
            "/system.slice/docker-{id}.scope",
            "/libpod_parent/libpod-{id}",
            "/machine.slice/machine-libpod_pod_{other}.slice/libpod-{id}.scope/container",
        ] {
            assert_eq!(place(path), (None, Some(ID.into())), "{path}");
        }
    }

    #[test]
    fn a_runtimes_monitor_is_not_the_container() {
        assert_eq!(
            place("/machine.slice/libpod-conmon-{id}.scope"),
            (None, None)
        );
        assert_eq!(
            place("/kubepods/pod{uid}/crio-conmon-{id}"),
            (Some(UID.into()), None)
        );
        assert_eq!(place("/system.slice/podman.service"), (None, None));
    }

    #[test]
    fn any_path_gives_a_well_formed_id_or_none() {
        let mut random = fastrand::Rng::with_seed(2);
        let pieces = [
            "/",
            ":",
            "pod",
            "-pod",
            ".slice",
            ".scope",
            "crio-",
            "é",
            &ID[..32],
            &ID[..31],
            UID,
        ];
        for _ in 0..5000 {
            let path: String = (0..random.usize(..9))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let placement = Placement::of(&path);
            assert!(
                placement
                    .short_id()
                    .is_none_or(|id| is_hex(id) && path.contains(id)),
                "{path}"
            );
        }
    }
}
