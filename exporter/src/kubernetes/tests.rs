//! The watch against a scripted API server on loopback.

use std::io::{Read, Seek};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::*;

const WAIT_LIMIT: Duration = Duration::from_secs(60);

struct ApiServer {
    listener: TcpListener,
    /// The watch reads it again after each failure.
    _kubeconfig: tempfile::NamedTempFile,
}

/// A request that awaits its answer. Dropping it closes the connection.
struct Call(BufReader<TcpStream>);

impl ApiServer {
    async fn with_watch() -> (Self, Watch) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        let settings = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        });
        std::fs::write(&kubeconfig, settings.to_string()).unwrap();
        let args = Args {
            node_name: Some("node1".into()),
            kubeconfig: Some(kubeconfig.path().into()),
        };
        (
            Self {
                listener,
                _kubeconfig: kubeconfig,
            },
            start(&args).await.unwrap().unwrap(),
        )
    }

    async fn expect(&self, is_watch: bool, version: u32) -> Call {
        let mut stream = BufReader::new(
            timeout(WAIT_LIMIT, self.listener.accept())
                .await
                .unwrap()
                .unwrap()
                .0,
        );
        let mut head = String::new();
        while stream.read_line(&mut head).await.unwrap() > "\r\n".len() {}
        let words: Vec<_> = head.split([' ', '?', '&']).collect();
        for word in [
            "/api/v1/pods",
            "fieldSelector=spec.nodeName%3Dnode1",
            &format!("resourceVersion={version}"),
        ] {
            assert!(words.contains(&word), "no {word} in {head}");
        }
        assert_eq!(words.contains(&"watch=true"), is_watch, "{head}");
        Call(stream)
    }

    async fn answer_list(&self, status: u16, body: Value) {
        self.expect(false, 0)
            .await
            .answer(status)
            .await
            .send(body)
            .await;
    }

    /// Serves a list, and opens the watch that follows it.
    async fn list(&self, version: u32, pods: &[Value]) -> Call {
        self.answer_list(
            200,
            json!({"metadata": {"resourceVersion": version.to_string()}, "items": pods}),
        )
        .await;
        self.expect(true, version).await.answer(200).await
    }
}

impl Call {
    async fn answer(mut self, status: u16) -> Self {
        self.0
            .write_all(format!("HTTP/1.1 {status} -\r\nConnection: close\r\n\r\n").as_bytes())
            .await
            .unwrap();
        self
    }

    async fn send(&mut self, line: Value) {
        self.0
            .write_all(format!("{line}\n").as_bytes())
            .await
            .unwrap();
    }

    async fn event(&mut self, kind: &str, object: Value) {
        self.send(json!({"type": kind, "object": object})).await;
    }
}

fn pod(name: &str, version: u32, container: &str) -> Value {
    json!({
        "metadata": {"uid": name, "name": name, "namespace": "shop", "resourceVersion": version.to_string()},
        "spec": {"containers": [{"name": "app"}]},
        "status": {"containerStatuses": [{"name": "app", "containerID": format!("containerd://{container}")}]},
    })
}

fn failure(code: u16, message: &str) -> Value {
    json!({"kind": "Status", "status": "Failure", "code": code, "message": message})
}

fn knows(watch: &Watch, pod: &str, container: &str) -> bool {
    watch
        .pods()
        .get(pod)
        .is_some_and(|pod| pod.container_name(container) == Some("app"))
}

async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(WAIT_LIMIT, poll)
        .await
        .expect("the condition never held");
}

#[tokio::test]
async fn changes_are_followed_across_watches() {
    let (server, watch) = ApiServer::with_watch().await;
    let mut events = server.list(5, &[pod("cart", 4, "a1")]).await;
    assert!(knows(&watch, "cart", "a1"));
    events.event("MODIFIED", pod("cart", 6, "a2")).await;
    events.event("DELETED", pod("job", 7, "b1")).await;
    until(|| knows(&watch, "cart", "a2") && knows(&watch, "job", "b1")).await;

    let bookmark = json!({"kind": "Pod", "apiVersion": "v1", "metadata": {"resourceVersion": "9"}});
    events.event("BOOKMARK", bookmark).await;
    // Long enough to count as a watch that held.
    sleep(Duration::from_secs(1)).await;
    drop(events);
    server
        .expect(true, 9)
        .await
        .answer(200)
        .await
        .event("ERROR", failure(410, "too old"))
        .await;
    let _events = server.list(20, &[pod("db", 15, "c1")]).await;
    assert!(knows(&watch, "db", "c1"));
    assert_eq!(
        watch.health(),
        Health {
            connected: true,
            errors: 0
        }
    );
}

#[tokio::test]
async fn an_outage_loses_no_name_and_is_logged_once() {
    let log = Arc::new(tempfile::tempfile().unwrap());
    // With a lone subscriber, tracing asks whichever thread logs a line first, and other tests' threads have none.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::default());
    let _logging = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(log.clone()).finish(),
    );
    let (server, watch) = ApiServer::with_watch().await;
    let mut events = server.list(5, &[pod("cart", 4, "a1")]).await;
    events
        .event("ERROR", failure(403, "pods is forbidden"))
        .await;
    drop(server.expect(false, 0).await);
    server.answer_list(503, json!("no upstream")).await;
    until(|| {
        watch.health()
            == Health {
                connected: false,
                errors: 3,
            }
    })
    .await;
    assert!(knows(&watch, "cart", "a1"));

    let _events = server
        .list(8, &[pod("cart", 4, "a1"), pod("db", 7, "c1")])
        .await;
    until(|| watch.health().connected).await;
    assert!(knows(&watch, "db", "c1"));

    let mut text = String::new();
    (&*log)
        .rewind()
        .and_then(|()| (&*log).read_to_string(&mut text))
        .unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines.len(), 3, "{text}");
    assert!(
        lines[1].contains("cannot watch pods: pods is forbidden. Grant `list` and `watch`"),
        "{text}"
    );
    assert!(
        lines[2].ends_with("watching the pods of node node1"),
        "{text}"
    );
}

#[tokio::test]
async fn the_watch_is_off_without_a_node() {
    assert!(start(&Args::default()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_missing_kubeconfig_is_named() {
    let args = Args {
        node_name: Some("node1".into()),
        kubeconfig: Some("/no/such/kubeconfig".into()),
    };
    assert_eq!(
        start(&args).await.unwrap_err().to_string(),
        "cannot use the kubeconfig /no/such/kubeconfig"
    );
}

#[test]
fn a_node_name_cannot_widen_the_selector() {
    assert_eq!(
        node_name(" Node-1.example\r\n"),
        Ok("node-1.example".into())
    );
    assert!(
        ["", "a,metadata.name!=b", "$(NODE_NAME)"]
            .iter()
            .all(|name| node_name(name).is_err())
    );
}
