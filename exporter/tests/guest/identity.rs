//! The programs read titles, users and executables from structures that differ between kernels.

use crate::support::*;

#[test]
#[ignore = "needs a guest"]
fn a_title_a_user_and_an_exited_main_thread_are_seen_on_this_kernel() {
    let [server, headless] = [(); 2].map(|()| Program::new());
    let mut survivor = headless.start_after("outlive");
    let exporter = Exporter::exact(&format!(
        "targets:
          - {{name: titled, comm: {server}, cmdline: '^db: backend'}}
          - {{name: dropped, comm: {server}, user: 54321}}
          - {{name: headless, exe: {headless}}}"
    ))
    .unwrap();
    let mut server = server.start();
    server.run("crowd 2 title db:%20backend touch 1000 sleep 20");
    server.run("crowd 2 user 54321 touch 1000");
    survivor.run("touch 2000");
    let scrape = exporter.scrape();
    for target in ["titled", "dropped", "headless"] {
        scrape.assert_touched(target, 2000);
    }
}
