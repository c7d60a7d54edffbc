# The pod sends its UID to the test every second, which shows whether two copies run at once.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: database
spec:
  selector:
    matchLabels: {app: database}
  template:
    metadata:
      labels: {app: database}
    spec:
      automountServiceAccountToken: false
      # The pod network is not routed.
      hostNetwork: true
      containers:
        - name: database
          image: localhost/busybox:1
          imagePullPolicy: Never
          env:
            - name: POD_UID
              valueFrom:
                fieldRef: {fieldPath: metadata.uid}
          command:
            - sh
            - -c
            - |
              trap 'exit 0' TERM
              while true; do
                while echo "$POD_UID"; do sleep 1; done | nc 198.51.100.1 9000
                sleep 1
              done &
              wait
