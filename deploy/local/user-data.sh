#!/bin/sh
# minimal-init
#
# The line above makes the guest image skip systemd and cloud-init, and run this script. The kubelet joins by TLS
# bootstrapping, in about a third of the time that `kubeadm join` takes under emulation. It logs to the console.
hostname @HERDBOOK_NAME@
echo @CA_CERTIFICATE@ | base64 -d >/run/ca.crt
cat >/run/bootstrap.conf <<END
{"apiVersion": "v1", "kind": "Config", "current-context": "local",
 "clusters": [{"name": "local",
   "cluster": {"server": "https://198.51.100.1:6443", "certificate-authority": "/run/ca.crt"}}],
 "users": [{"name": "local", "user": {"token": "@HERDBOOK_TOKEN@"}}],
 "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}]}
END
cat >/run/kubelet.json <<END
{"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "cgroupfs",
 "authentication": {"x509": {"clientCAFile": "/run/ca.crt"}}, "makeIPTablesUtilChains": false,
 "clusterDNS": ["10.96.0.10"]}
END
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
while true; do
  # Each byte on an emulated serial port is slow, so info messages are left out.
  kubelet --config=/run/kubelet.json --bootstrap-kubeconfig=/run/bootstrap.conf --kubeconfig=/var/lib/kubelet.conf \
    --provider-id=@HERDBOOK_PROVIDER_ID@ --node-labels=@HERDBOOK_LABELS@ --register-with-taints=@HERDBOOK_TAINTS@ \
    --housekeeping-interval=50s 2>&1 | awk '!/^I/ { print; fflush() }'
  sleep 1
done
