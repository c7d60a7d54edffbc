//! What is asked of a running controller: Cluster Autoscaler's calls, the probes, and the commands that steer it.

use prost::encoding::{bytes, int32};

use crate::measure::{median, row};
use crate::stage::timed;
use crate::support::*;

const SERVICE: &str = "clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider";
const TIMES: usize = 5;

fn field(number: u32, value: impl Into<Vec<u8>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    bytes::encode(number, &value.into(), &mut encoded);
    encoded
}

async fn repeat(what: &str, times: usize, call: impl AsyncFn()) {
    let mut took = Vec::new();
    for _ in 0..times {
        took.push(timed(call()).await);
    }
    row(what, format_args!("{:.1?}", median(took)));
}

/// `grpc` is the address of the autoscaler's service, and the two machines are the pool's.
pub async fn time(lab: &Lab, herdbook: &Herdbook, grpc: &str, pool: &str, [machine, marked]: [&str; 2]) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).http2_prior_knowledge().build().unwrap();
    let (id, node) = (format!("{}/{pool}", lab.namespace), field(1, field(1, format!("kubevirt://{machine}"))));
    let resize = |delta| {
        let mut request = field(2, &*id);
        int32::encode(1, &delta, &mut request);
        request
    };
    let call = async |method: &str, request: &[u8]| {
        let frame = [&[0][..], &u32::try_from(request.len()).unwrap().to_be_bytes(), request].concat();
        let request =
            client.post(format!("http://{grpc}/{SERVICE}/{method}")).header("content-type", "application/grpc");
        let reply = request.body(frame).send().await.unwrap();
        // A decrease is refused, as every place in the pool has a machine.
        let refusal = reply.headers().get("grpc-message").cloned().filter(|_| !method.contains("Decrease"));
        assert_eq!(refusal, None, "{method}");
        reply.bytes().await.unwrap();
    };
    for method in ["NodeGroups", "Refresh", "Cleanup", "GPULabel", "GetAvailableGPUTypes"] {
        repeat(&format!("gRPC {method}"), TIMES, async || call(method, &[]).await).await;
    }
    for method in ["NodeGroupTargetSize", "NodeGroupNodes", "NodeGroupTemplateNodeInfo"] {
        repeat(&format!("gRPC {method}"), TIMES, async || call(method, &field(1, &*id)).await).await;
    }
    repeat("gRPC NodeGroupForNode", TIMES, async || call("NodeGroupForNode", &node).await).await;

    for path in ["/healthz", "/readyz", "/metrics", "/"] {
        let get = async || drop(herdbook.get(path).await.unwrap().error_for_status().unwrap().bytes().await);
        repeat(&format!("GET {path}"), TIMES, get).await;
    }
    for arguments in [&["status"][..], &["why", machine], &["plan", pool, "--replicas", "1"]] {
        repeat(&format!("{}, of the live journal", arguments[0]), TIMES, async || drop(herdbook.read(arguments).await))
            .await;
    }

    let command = async |arguments: &[&str]| {
        let run = async || drop(stdout_of(herdbook.command().args(arguments).args(["-n", &lab.namespace])).await);
        repeat(arguments[0], 1, run).await;
    };
    command(&["doctor", "--installation", &herdbook.installation]).await;
    for (method, delta) in [("NodeGroupIncreaseSize", 1), ("NodeGroupDecreaseTargetSize", -1)] {
        repeat(&format!("gRPC {method}"), TIMES, async || call(method, &resize(delta)).await).await;
    }
    let deletion = [node.clone(), field(2, &*id)].concat();
    repeat("gRPC NodeGroupDeleteNodes", 1, async || call("NodeGroupDeleteNodes", &deletion).await).await;
    for arguments in [["pause", pool], ["remove", marked], ["resume", pool]] {
        command(&arguments).await;
    }
}
