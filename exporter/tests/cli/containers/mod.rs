//! Containers outside Kubernetes, in cgroups named as each runtime names them.

mod pods;

use crate::support::*;

const FAULTS: &str = "cpucache_container_page_faults_total";

fn id(number: usize) -> String {
    format!("{:012x}{}", 0xc0ffee000000 + number, "5a".repeat(26))
}

#[test]
fn each_runtimes_containers_are_labelled_by_short_id() {
    let layouts = [
        "docker/ID",
        "system.slice/docker-ID.scope",
        "default/ID",
        "system.slice/cri-containerd-ID.scope",
        "system.slice/crio-ID.scope/container",
        "crio/crio-ID",
        "libpod_parent/libpod-ID",
        "user.slice/user-1000.slice/user@1000.service/user.slice/libpod-ID.scope/container",
    ];
    let program = Program::new();
    for hierarchy in Hierarchy::all() {
        let root = hierarchy.scratch();
        let cgroups: Vec<_> = (0..)
            .zip(layouts)
            .map(|(n, layout)| root.child(&layout.replace("ID", &id(n))))
            .collect();
        let monitor = root.child(&format!("machine.slice/libpod-conmon-{}.scope", id(0)));
        let start_in =
            |cgroup: &Cgroup| program.start_after(&format!("cgroup {}", cgroup.folder()));
        let mut workloads: Vec<_> = cgroups[..4].iter().map(start_in).collect();
        let exporter =
            Exporter::exact(&format!("targets: {{name: t, cgroup: {}}}", root.path())).unwrap();
        workloads.extend(cgroups[4..].iter().chain([&monitor]).map(start_in));
        for (n, workload) in workloads.iter_mut().enumerate() {
            workload.run(&format!("touch {}", 200 * (n + 1)));
        }
        let scrape = exporter.scrape();
        for (n, layout) in layouts.iter().enumerate() {
            let labels = [
                ("target", "t"),
                ("container", &id(n)[..12]),
                ("pod", ""),
                ("namespace", ""),
            ];
            let (faults, pages) = (scrape.sum(FAULTS, &labels), 200.0 * (n + 1) as f64);
            scrape.assert_faults(faults, pages..pages + 50.0);
            assert_eq!(
                scrape.sum("cpucache_process_page_faults_total", &labels),
                faults,
                "{layout}"
            );
        }
        let containers = scrape.select("cpucache_container_processes", &[]).len();
        assert_eq!(
            containers,
            layouts.len(),
            "a runtime's monitor is no container"
        );
    }
}

#[test]
fn a_brief_container_is_counted_and_a_restarted_one_keeps_its_series() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let program = Program::new();
    let config = |keep| {
        exact(&format!(
            "targets: {{name: t, cgroup: {}, per_process: false}}\nkeep_exited: {keep}",
            root.path()
        ))
    };
    let exporter = Exporter::start(&config("1h")).unwrap();
    for runs in [1.0, 2.0] {
        // The cgroup is gone again before the exporter collects.
        let container = root.child(&format!("docker-{}.scope", id(1)));
        let steps = format!(
            "cgroup {} fork 2 exec {} touch 2000",
            container.folder(),
            program.path()
        );
        stdout_of(program.command(&steps).run());
        drop(container);
        let scrape = exporter.scrape();
        scrape.assert_faults(
            scrape.value(FAULTS, &[("container", &id(1)[..12])]),
            runs * 4000.0..runs * 4250.0,
        );
        assert_eq!(scrape.value(FAULTS, &[]), scrape.faults("t"));
        assert_eq!(
            (
                scrape.value("cpucache_container_processes", &[]),
                scrape.process_series(&[])
            ),
            (0.0, 0)
        );
    }
    exporter.reload(&config("100ms"));
    let scrape = exporter.scrape_until("the container to be forgotten", |now| {
        now.get(FAULTS, &[]).is_none()
    });
    scrape.assert_faults(scrape.faults("t"), 8000.0..);
}

#[test]
fn an_unwatched_pod_goes_by_short_id_even_from_a_private_cgroup_namespace() {
    let Some(root) = Cgroup::scratch() else {
        return;
    };
    let container = root.child(&format!(
        "kubepods/burstable/pod5e1b7c2a-90aa-4c1e-8a52-3f0d6b7e9c14/{}",
        id(2)
    ));
    // An exporter in a container sees no path above its own cgroup in /proc.
    let own = root.child("exporter");
    let enter = format!(
        "echo 0 > {}/cgroup.procs && exec unshare --cgroup \"$@\"",
        own.folder()
    );
    let program = Program::new();
    let config = exact(&format!(
        "targets: {{name: t, comm: {program}, cgroup: {}/kubepods}}",
        root.path()
    ));
    let exporter = Launch::under(&["sh", "-c", &enter, "sh"], &config)
        .start()
        .unwrap();
    let _workload = program.start_after(&format!("cgroup {} touch 5000", container.folder()));
    let scrape = exporter.scrape();
    scrape.assert_faults(
        scrape.value(FAULTS, &[("container", &id(2)[..12])]),
        near(5000.0, 0.01),
    );
}

#[test]
fn podmans_containers_have_their_names_from_before_the_start_and_however_brief() {
    if !privileged() || !installed("podman") || !installed("runc") {
        return;
    }
    let (program, storage) = (Program::new(), tempfile::tempdir().unwrap());
    let podman = || {
        let mut command = isolated("podman");
        for folder in ["root", "runroot", "tmpdir"] {
            command
                .arg(format!("--{folder}"))
                .arg(storage.path().join(folder));
        }
        // These work in a sandbox too: with no systemd, hybrid cgroups and no overlay file system.
        command.args(
            "--storage-driver=vfs --events-backend=none --cgroup-manager=cgroupfs --runtime=runc"
                .split(' '),
        );
        command
    };
    let container = |name: &str, steps: &str| {
        let (path, mut command) = (program.path(), podman());
        command.args(
            "run --rm -i --network=none --ulimit=nofile=1024:1024 --ulimit=nproc=1024:1024"
                .split(' '),
        );
        command.args([
            "--name",
            name,
            "--rootfs",
            path.rsplit_once('/').unwrap().0,
            &format!("/{program}"),
        ]);
        command.args(steps.split(' '));
        command
    };
    let mut service = Workload::spawn(&mut container("cart", "listen"));
    let exporter = Exporter::exact(&format!(
        "targets: {{name: '{{{{container}}}}', comm: {program}}}"
    ))
    .unwrap();
    service.run("touch 3000");
    stdout_of(container("nightly-job", "touch 5000").run());
    let scrape = exporter.scrape();
    let id = stdout_of(podman().args(["inspect", "--format={{.Id}}", "cart"]).run());
    stdout_of(podman().args(["rm", "--force", "--time=0", "cart"]).run());
    for (name, pages) in [("cart", 3000), ("nightly-job", 5000)] {
        scrape.assert_touched(name, pages);
        assert_eq!(
            scrape.value(FAULTS, &[("container_name", name)]),
            scrape.faults(name)
        );
    }
    assert_eq!(
        scrape.select(FAULTS, &[("target", "cart")])[0].label("container"),
        &id[..12]
    );
}
