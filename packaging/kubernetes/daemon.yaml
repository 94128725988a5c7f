# A daemon on each node, whose stacks the node's pods share. Set `image` to where you have pushed the Containerfile's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: weir-stacks
data:
  data.yaml: |
    mount: fs::/data            # as the pods see it
    allow: {user: "*"}
    modules:
      - type: classifier
        rules:
          - {match: {job: "*"}, channel: jobs, per: job}
      - type: token_bucket
        rate: 400MiB/s          # the whole node
        channels:
          jobs: {rate: 100MiB/s}
      - type: passthrough
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weir
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: weir}
  template:
    metadata:
      labels: {app.kubernetes.io/name: weir}
    spec:
      # The daemon tells its clients apart by their process ids, so it has to see them.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        - name: daemon
          image: weir
          command: [/opt/weir/bin/weir, daemon, --config, /etc/weir/stacks.d, --metrics, "0.0.0.0:9464"]
          env:
            - {name: WEIR_DIR, value: /run/weir}
          ports:
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            exec:
              command: [/opt/weir/bin/weir, ls]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: runtime, mountPath: /run/weir}
            - {name: stacks, mountPath: /etc/weir/stacks.d, readOnly: true}
      volumes:
        - name: runtime
          hostPath: {path: /run/weir, type: DirectoryOrCreate}
        - name: stacks
          configMap: {name: weir-stacks}
