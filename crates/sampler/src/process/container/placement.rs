//! Reads a pod's uid and a container's id out of a cgroup path.

use super::Pod;

/// What a runtime puts before a container's id: all under the systemd driver, and some on cgroupfs too.
const PREFIXES: [(&str, Runtime); 7] = [
    ("cri-containerd-", Runtime::Other),
    ("crio-", Runtime::Other),
    ("docker-", Runtime::Docker),
    ("kata_", Runtime::Kata),
    ("libpod-payload-", Runtime::Other),
    ("libpod-", Runtime::Other),
    ("nerdctl-", Runtime::Other),
];
const ID_DIGITS: usize = 64;
const SHORT_ID_DIGITS: usize = 12;

/// The runtimes whose containers need treatment of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Docker,
    /// The cgroup holds a pod's virtual machine.
    Kata,
    /// The id is the container's name.
    Lxc,
    Other,
}

/// The pod and container that a cgroup lies in.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Placement {
    pub pod_uid: Option<String>,
    /// The container's runtime and id.
    pub container: Option<(Runtime, String)>,
}

impl Placement {
    /// The outermost pod wins, and the outermost container in it: what a container nests inside itself is its own.
    pub fn of(path: &str) -> Self {
        // containerd on cgroupfs, told by the kubelet to use systemd, joins its parts with colons.
        let mut components = path.split(['/', ':']);
        let everything = components.clone();
        let pod_uid = components.find_map(pod_uid);
        let candidates = if pod_uid.is_some() {
            components
        } else {
            everything
        };
        let parents = std::iter::once("").chain(candidates.clone());
        let found = parents
            .zip(candidates)
            .find_map(|(parent, name)| container(parent, name));
        Self {
            pod_uid,
            container: found.map(|(runtime, id)| (runtime, id.to_owned())),
        }
    }

    /// Whether a cgroup of this name is a container's.
    pub fn is_container(name: &str) -> bool {
        container("", name).is_some()
    }

    /// Orders the placements that a process has in different hierarchies.
    pub fn detail(&self) -> (bool, bool) {
        (self.pod_uid.is_some(), self.container.is_some())
    }

    pub fn container_id(&self) -> Option<&str> {
        self.container.as_ref().map(|(_, id)| id.as_str())
    }

    pub fn short_id(&self) -> Option<&str> {
        match self.container.as_ref()? {
            (Runtime::Lxc, name) => Some(name),
            (_, id) => Some(&id[..SHORT_ID_DIGITS]),
        }
    }

    /// What the pod calls this container.
    pub fn name_in<'a>(&self, pod: Option<&'a Pod>) -> Option<&'a str> {
        pod?.container_name(self.container_id()?)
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

fn container<'a>(parent: &str, name: &'a str) -> Option<(Runtime, &'a str)> {
    // Proxmox, and LXC before version 4, have a folder for all containers.
    let of_lxc = name
        .strip_prefix("lxc.payload.")
        .or(matches!(parent, "lxc" | "lxc.payload").then_some(name));
    if let Some(name) = of_lxc.filter(|name| !name.is_empty()) {
        return Some((Runtime::Lxc, name));
    }
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let bare = if parent == "docker" {
        Runtime::Docker
    } else {
        Runtime::Other
    };
    let (runtime, id) = PREFIXES
        .iter()
        .find_map(|(prefix, runtime)| Some((*runtime, name.strip_prefix(prefix)?)))
        .unwrap_or((bare, name));
    (id.len() == ID_DIGITS && is_hex(id)).then_some((runtime, id))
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
        let Placement { pod_uid, container } =
            Placement::of(&path.replace("{other}", &"f".repeat(64)));
        (pod_uid, container.map(|(_, id)| id))
    }

    #[test]
    fn pods_are_found_under_every_runtime_and_driver() {
        for path in [
            "/kubepods/burstable/pod{uid}/{id}",
            "/kubepods/pod{uid}/crio-{id}",
            "/kubepods/besteffort/pod{uid}/kata_{id}",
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
